# Finds the code that Julia's image writer would compile, by the same inference and from the same roots,
# and reads it for leaks. No machine code is made.

using Base: IdSet
using Core: CodeInfo, CodeInstance, MethodInstance

const Compiler = Core.Compiler
const COMPILES_EVERY_SIGNATURE = VERSION >= v"1.12-"

"What one compiled method instance holds."
struct Body
    "Each leak, with the inlined calls that led to it, outermost first."
    leaks::Vector{Pair{Leak,String}}
    callees::Vector{MethodInstance}
end

Body()::Body = Body(Pair{Leak,String}[], MethodInstance[])

struct Scan
    bodies::IdDict{MethodInstance,Body}
    "The methods that are compiled whether or not anything calls them."
    roots::IdSet{Method}
    "Julia's own modules, which hold no device code."
    stock::IdSet{Module}
    "The names that `@ccallable` defines in the image."
    exported::Set{String}
end

function Scan()::Scan
    exported = Set{String}(String(method.name) for method in all_methods() if isdefined(method, :ccallable))
    return Scan(IdDict{MethodInstance,Body}(), IdSet{Method}(), stock_modules(), exported)
end

function stock_modules()::IdSet{Module}
    stock = IdSet{Module}()
    for (id, mod) in Base.loaded_modules
        origin = get(Base.pkgorigins, id, nothing)
        path = origin === nothing ? nothing : origin.path
        (path === nothing || !startswith(path, Runtime.SETTINGS.build_root)) && push!(stock, mod)
    end
    return push!(stock, Core, Base, Compiler, Main, @__MODULE__)
end

is_stock(scan::Scan, method::Method)::Bool = Base.moduleroot(method.module) in scan.stock

"Before 1.12, each function's type has a method table of its own."
function collect_tables!(tables::IdSet{Core.MethodTable}, mod::Module)::Nothing
    for name in names(mod; all = true)
        (Base.isdeprecated(mod, name) || !isdefined(mod, name)) && continue
        value = Base.unwrap_unionall(getglobal(mod, name))
        if value isa Module && value !== mod && parentmodule(value) === mod && nameof(value) === name
            collect_tables!(tables, value)
        elseif value isa DataType && isdefined(value.name, :mt)
            push!(tables, value.name.mt)
        end
    end
    return nothing
end

"Every method in an ordinary method table. Those in an overlay table are never compiled for the host."
function all_methods()::Vector{Method}
    tables, found = IdSet{Core.MethodTable}(), Method[]
    @static if isdefined(Core, :methodtable)
        push!(tables, Core.methodtable)
    else
        foreach(mod -> collect_tables!(tables, mod), Module[Core, Base, Main, @__MODULE__, values(Base.loaded_modules)...])
    end
    for table in tables
        Base.visit(method::Method -> push!(found, method), table)
    end
    return found
end

function cache_entries(instance::MethodInstance)::Vector{CodeInstance}
    found = CodeInstance[]
    isdefined(instance, :cache) && push!(found, instance.cache)
    while !isempty(found) && isdefined(found[end], :next)
        push!(found, found[end].next)
    end
    return found
end

"An entry that has an owner belongs to another compiler, such as a GPU's."
is_for_host(entry::CodeInstance)::Bool = !hasfield(CodeInstance, :owner) || entry.owner === nothing

code_instances(instance::MethodInstance)::Vector{CodeInstance} = filter!(is_for_host, cache_entries(instance))

inferred(entry::CodeInstance)::Any = isdefined(entry, :inferred) ? entry.inferred : nothing

"Whether the stock image already has native code for it, which shows that it compiles."
has_native_code(instance::MethodInstance)::Bool = any(entry -> entry.specptr != C_NULL, code_instances(instance))

returns_constant(entry::CodeInstance)::Bool = entry.invoke == unsafe_load(cglobal(:jl_fptr_const_return_addr, Ptr{Cvoid}))

"Whether the writer compiles this cached instance although nothing calls it."
function is_cached_root(instance::MethodInstance)::Bool
    return any(code_instances(instance)) do entry
        code = inferred(entry)
        entry.precompile && return true
        # From 1.12, this marks code that was too large to inline, and was dropped to save room.
        VERSION >= v"1.12-" && isdefined(entry, :inferred) && code === nothing && return !returns_constant(entry)
        (code isa String || code isa CodeInfo) || return false
        return COMPILE_ALL || ccall(:jl_ir_inlining_cost, UInt16, (Any,), code) == typemax(UInt16)
    end
end

const COMPILE_ALL = Base.JLOptions().compile_enabled == 2

"The writer tries each way to choose among a signature's unions, if there are no more than these."
const MOST_CHOICES = 8

"The signatures that come from choosing one member of each union that bounds a type variable."
function choose_variables(@nospecialize(signature::Type))::Vector{Type}
    signature isa UnionAll || return Type[signature]
    members = Base.uniontypes(signature.var.ub)
    all(isconcretetype, members) || return Type[]
    chosen = Type[]
    for member in members
        try
            append!(chosen, choose_variables(signature{member}))
        catch error
            # A type in the signature may have narrower bounds than the variable.
            error isa TypeError || rethrow()
        end
    end
    return chosen
end

"The concrete signatures that the writer derives from the unions in `signature`."
function concrete_signatures(@nospecialize(signature::Type))::Vector{Type}
    found = Type[]
    for chosen in choose_variables(signature)
        choices = Any[type isa Union ? Base.uniontypes(type) : Any[type] for type in chosen.parameters]
        prod(length, choices) <= MOST_CHOICES || continue
        append!(found, Type[Tuple{types...} for types in Iterators.product(choices...)])
    end
    return filter!(Base.isdispatchtuple, found)
end

function specialise(method::Method, @nospecialize(signature::Type))::MethodInstance
    _, parameters = ccall(:jl_type_intersection_with_env, Any, (Any, Any), signature, method.sig)::Core.SimpleVector
    return Compiler.specialize_method(method, signature, parameters)
end

"The instances that the writer compiles for `method` because of its signature alone."
function signature_roots(method::Method)::Vector{MethodInstance}
    isdefined(method, :source) && (COMPILES_EVERY_SIGNATURE || COMPILE_ALL) || return MethodInstance[]
    startswith(String(method.name), '@') && !COMPILE_ALL && return MethodInstance[]
    if method.sig isa DataType && Compiler.isa_compileable_sig(method.sig, Core.svec(), method)
        return [specialise(method, method.sig)]
    end
    # A call with such a signature may run a more specific method.
    signatures = filter(signature -> runs(method, signature), concrete_signatures(method.sig))
    COMPILE_ALL && push!(signatures, method.sig)
    return MethodInstance[specialise(method, signature) for signature in signatures]
end

function runs(method::Method, @nospecialize(signature::Type))::Bool
    found = Base._which(signature; raise = false)
    return found !== nothing && found.method === method
end

"Run the compiler in the world that it was compiled in. In a later one, packages may have invalidated it."
in_compiler_world(f::Function, args::Any...)::Any = Base.invoke_in_world(unsafe_load(cglobal(:jl_typeinf_world, UInt)), f, args...)

function optimised_code(instance::MethodInstance)::Union{CodeInfo,Nothing}
    world, method = Base.get_world_counter(), instance.def::Method
    for entry in code_instances(instance)
        code = inferred(entry)
        entry.min_world <= world <= entry.max_world || continue
        code isa CodeInfo && return code
        code isa String && return ccall(:jl_uncompress_ir, Any, (Any, Any, Any), method, entry, code)::CodeInfo
    end
    interpreter = Compiler.NativeInterpreter(world)
    @static if VERSION >= v"1.12-"
        return in_compiler_world(Compiler.typeinf_code, interpreter, instance, true)
    else
        return first(in_compiler_world(Compiler.typeinf_code, interpreter, method, instance.specTypes, instance.sparam_vals, true))
    end
end

"The constant that `operand` stands for, or `nothing`."
function constant(code::CodeInfo, @nospecialize(operand::Any))::Any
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
        if (convention isa Tuple ? convention[1] : convention) === :llvmcall && name isa Union{Symbol,String}
            leak = when_needed(external_leak, String(chopprefix(String(name), "extern ")))
            leak === nothing || push!(leaks, leak)
        end
    elseif statement.head === :call && length(statement.args) >= 2 && constant(code, statement.args[1]) === Base.llvmcall
        ir = constant(code, statement.args[2])
        ir isa Tuple && (ir = ir[1])
        ir isa Vector{UInt8} && (ir = when_needed(with_module, module_text, ir))
        ir isa String && when_needed(leaks_in_text!, leaks, ir)
    end
    return leaks
end

"The inlined calls behind statement `index`, as `name at file:line`, outermost first."
function inlining_trail(instance::MethodInstance, code::CodeInfo, index::Int)::String
    @static if VERSION >= v"1.12-"
        frames = Base.IRShow.buildLineInfoNode(code.debuginfo, instance, index)
    else
        frames, at = Any[], code.codelocs[index]
        while at != 0
            pushfirst!(frames, code.linetable[at])
            at = frames[1].inlined_at
        end
    end
    name(of::Any)::String = of isa MethodInstance ? name(of.def) : of isa Method ? String(of.name) : string(of)
    return join(String["$(name(frame.method)) at $(frame.file):$(frame.line)" for frame in frames], '\n')
end

function read_code!(body::Body, scan::Scan, instance::MethodInstance, code::CodeInfo)::Nothing
    for (index, statement) in enumerate(code.code)
        Meta.isexpr(statement, :(=)) && (statement = statement.args[2])
        statement isa Expr || continue
        if statement.head === :invoke || statement.head === :invoke_modify
            callee = statement.args[1]
            callee isa CodeInstance && (callee = callee.def)
            callee isa MethodInstance && push!(body.callees, callee)
        end
        for leak in leaks_in_statement(code, statement)
            leak.symbol in scan.exported || push!(body.leaks, leak => when_needed(inlining_trail, instance, code, index))
        end
    end
    return nothing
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
function follow!(scan::Scan, pending::Vector{MethodInstance}, is_compiled::Function = has_native_code)::Nothing
    while !isempty(pending)
        instance = pop!(pending)
        (haskey(scan.bodies, instance) || !(instance.def isa Method) || is_compiled(instance)) && continue
        body = scan.bodies[instance] = read_body(scan, instance)
        append!(pending, body.callees)
    end
    return nothing
end

"Whether `type` names anything from a package. An instance of Julia's own method cannot leak otherwise."
function mentions_package(scan::Scan, @nospecialize(type::Any), depth::Int = 0)::Bool
    depth > 8 && return true
    inner(@nospecialize(part::Any))::Bool = mentions_package(scan, part, depth + 1)
    type isa UnionAll && return inner(type.body)
    type isa Union && return inner(type.a) || inner(type.b)
    type isa Core.TypeofVararg && return isdefined(type, :T) && inner(type.T)
    type isa DataType || return false
    return !(Base.moduleroot(type.name.module) in scan.stock) || any(inner, type.parameters)
end

"Scan from `entries` alone in a trimmed image, and otherwise from everything that the writer takes."
function scan_image(entries::Vector{MethodInstance})::Scan
    scan = Scan()
    methods = all_methods()
    for method in methods
        is_stock(scan, method) && continue
        roots = Runtime.TRIMMED && method.name !== :__init__ ? MethodInstance[] : signature_roots(method)
        if isempty(roots) && method.name === :__init__ && method.nargs == 1
            push!(roots, specialise(method, method.sig))
        end
        isempty(roots) || push!(scan.roots, method)
        append!(entries, roots)
    end
    follow!(scan, entries)
    # Inference leaves cache entries behind, and the writer takes those as roots too.
    while !Runtime.TRIMMED
        pending = MethodInstance[]
        for method in methods, instance in Base.specializations(method)
            (haskey(scan.bodies, instance) || has_native_code(instance) || !is_cached_root(instance)) && continue
            (!is_stock(scan, method) || mentions_package(scan, instance.specTypes)) && push!(pending, instance)
        end
        isempty(pending) && break
        follow!(scan, pending)
    end
    return scan
end
