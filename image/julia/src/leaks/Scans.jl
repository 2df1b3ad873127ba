"""
Reads the code that an image would compile for leaks, by the same inference as Julia's writer. No
machine code is made.
"""
module Scans

using Base: IdSet
using Core: CodeInfo, CodeInstance, MethodInstance
using ..CompilerInterface: infer_code, inlined_frames
using ..DeviceSymbols: Leak, external_leak, leaks_in_text!
using ..Instances: all_methods, code_instances, has_native_code, inferred, stock_modules
using ..LibLLVM: module_text, with_module
using ..OnDemand: when_needed
using ..WriterRoots: COMPILE_ALL

"What one compiled method instance holds."
struct Body
    "Each leak, with the inlined calls that led to it, outermost first."
    leaks::Vector{Pair{Leak, String}}
    callees::Vector{MethodInstance}
end

Body()::Body = Body(Pair{Leak, String}[], MethodInstance[])

struct Scan
    bodies::IdDict{MethodInstance, Body}
    "The methods that are compiled whether or not anything calls them."
    roots::IdSet{Method}
    "Julia's own modules, which hold no device code."
    stock::IdSet{Module}
    "The names that `@ccallable` defines in the image."
    exported::Set{String}
end

"A scan that has read nothing yet. The packages are those that were loaded from under `root`."
function Scan(root::String)::Scan
    exported = Set{String}(
        String(method.name)
        for method in all_methods()
        if isdefined(method, :ccallable)
    )
    return Scan(IdDict{MethodInstance, Body}(), IdSet{Method}(), stock_modules(root), exported)
end

"For each instance that leaks or calls one that does, those that call it."
const Tainted = IdDict{MethodInstance, Vector{MethodInstance}}

is_stock(scan::Scan, method::Method)::Bool = Base.moduleroot(method.module) in scan.stock

function optimised_code(instance::MethodInstance)::Union{CodeInfo, Nothing}
    world, method = Base.get_world_counter(), instance.def::Method
    for entry in code_instances(instance)
        code = inferred(entry)
        entry.min_world <= world <= entry.max_world || continue
        code isa CodeInfo && return code
        code isa String &&
            return ccall(:jl_uncompress_ir, Any, (Any, Any, Any), method, entry, code)::CodeInfo
    end
    return infer_code(instance, world)
end

"The constant that `operand` stands for, or `nothing`."
function constant(code::CodeInfo, @nospecialize(operand::Any))
    if operand isa QuoteNode
        return operand.value
    elseif operand isa GlobalRef
        return isdefined(operand.mod, operand.name) ? getglobal(operand.mod, operand.name) : nothing
    elseif operand isa Core.SSAValue
        type = code.ssavaluetypes isa Vector ? code.ssavaluetypes[operand.id] : nothing
        return type isa Core.Const ? type.val : constant(code, code.code[operand.id])
    elseif operand isa Expr
        # From 1.13, a `ccall` holds its name this way.
        operand.head === :tuple && return Tuple(Any[constant(code, part) for part in operand.args])
        is_tuple = operand.head === :call && constant(code, operand.args[1]) === Core.tuple
        return is_tuple ? Tuple(Any[constant(code, part) for part in operand.args[2:end]]) : nothing
    end
    return operand
end

function leaks_in_statement(code::CodeInfo, statement::Expr)::Vector{Leak}
    leaks = Leak[]
    if statement.head === :foreigncall
        convention = constant(code, statement.args[5])
        name = constant(code, statement.args[1])
        name isa Tuple && length(name) == 1 && (name = name[1])
        # An ordinary `ccall` looks its function up when it runs, so it cannot break a build.
        if (convention isa Tuple ? convention[1] : convention) === :llvmcall &&
                name isa Union{Symbol, String}
            leak = when_needed(external_leak, String(chopprefix(String(name), "extern ")))
            leak === nothing || push!(leaks, leak)
        end
    elseif statement.head === :call &&
            length(statement.args) >= 2 &&
            constant(code, statement.args[1]) === Base.llvmcall
        ir = constant(code, statement.args[2])
        ir isa Tuple && (ir = ir[1])
        ir isa Vector{UInt8} && (ir = when_needed(with_module, module_text, ir))
        ir isa String && when_needed(leaks_in_text!, leaks, ir)
    end
    return leaks
end

"The inlined calls behind statement `index`, as `name at file:line`, outermost first."
function inlining_trail(instance::MethodInstance, code::CodeInfo, index::Int)::String
    frames = inlined_frames(instance, code, index)
    name(of::MethodInstance) = name(of.def)
    name(of::Method) = String(of.name)
    name(of::Any) = string(of)
    return join(
        String["$(name(frame.method)) at $(frame.file):$(frame.line)" for frame in frames],
        '\n',
    )
end

function read_code!(body::Body, scan::Scan, instance::MethodInstance, code::CodeInfo)
    for (index, statement) in enumerate(code.code)
        Meta.isexpr(statement, :(=)) && (statement = statement.args[2])
        statement isa Expr || continue
        if statement.head === :invoke || statement.head === :invoke_modify
            callee = statement.args[1]
            callee isa CodeInstance && (callee = callee.def)
            callee isa MethodInstance && push!(body.callees, callee)
        end
        for leak in leaks_in_statement(code, statement)
            leak.symbol in scan.exported ||
                push!(body.leaks, leak => when_needed(inlining_trail, instance, code, index))
        end
    end
end

function read_body(scan::Scan, instance::MethodInstance)::Body
    body, method = Body(), instance.def::Method
    code = optimised_code(instance)
    code === nothing || read_code!(body, scan, instance, code)
    # With `--compile=all`, a method also gets a version that inference has not pruned.
    if COMPILE_ALL && method in scan.roots && instance.specTypes === method.sig
        read_code!(body, scan, instance, Base.uncompressed_ir(method))
    end
    return body
end

"Read `pending` and all that they call, up to the instances for which `is_compiled` holds."
function follow!(
    scan::Scan,
    pending::Vector{MethodInstance},
    is_compiled::Function = has_native_code,
)
    while !isempty(pending)
        instance = pop!(pending)
        (haskey(scan.bodies, instance) || !(instance.def isa Method) || is_compiled(instance)) &&
            continue
        body = scan.bodies[instance] = read_body(scan, instance)
        append!(pending, body.callees)
    end
end

"""
Whether `type` names anything from a package. An instance of Julia's own method cannot leak
otherwise.
"""
function mentions_package(scan::Scan, @nospecialize(type::Any), depth::Int = 0)::Bool
    depth > 8 && return true
    inner(@nospecialize(part::Any))::Bool = mentions_package(scan, part, depth + 1)
    type isa UnionAll && return inner(type.body)
    type isa Union && return inner(type.a) || inner(type.b)
    type isa Core.TypeofVararg && return isdefined(type, :T) && inner(type.T)
    type isa DataType || return false
    return !(Base.moduleroot(type.name.module) in scan.stock) || any(inner, type.parameters)
end

function tainted_callers(scan::Scan)::Tainted
    callers = IdDict{MethodInstance, Vector{MethodInstance}}()
    for (instance, body) in scan.bodies, callee in body.callees
        push!(get!(Vector{MethodInstance}, callers, callee), instance)
    end
    tainted = Tainted()
    pending = MethodInstance[instance for (instance, body) in scan.bodies if !isempty(body.leaks)]
    while !isempty(pending)
        instance = pop!(pending)
        haskey(tainted, instance) && continue
        tainted[instance] = get(Vector{MethodInstance}, callers, instance)
        append!(pending, tainted[instance])
    end
    return tainted
end

end
