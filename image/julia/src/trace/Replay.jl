"Compiles what the workload compiled."
module Replay

"""
A workload prints to a pipe. Code is compiled for each type of stream, and users also print to
these.
"""
const OTHER_STREAMS = ("Base.TTY", "Base.IOStream")
const PIPE = "Base.PipeEndpoint"
const LITERAL_MACROS = (
    GlobalRef(Core, Symbol("@int128_str")),
    GlobalRef(Core, Symbol("@uint128_str")),
)

const NAMING_HEADS = (:curly, :where, :<:, :>:, :tuple, :parameters, :kw)
const NAMING_FUNCTIONS = Any[typeof, getfield, Symbol, <:]

function is_name(head::Symbol, parts::Vector{Any})::Bool
    # With a tuple on its right, a dot broadcasts a call.
    head === :. && return parts[end] isa QuoteNode
    head === :comparison && return all(operator -> operator === :<:, parts[2:2:end])
    head === :macrocall && return parts[1] in LITERAL_MACROS
    return head in NAMING_HEADS
end

"""
`expression` in a form that can only name a type. It throws if there is none. A trace may come from
another machine, which must not be able to run its own code here.
"""
function harmless(scope::Module, @nospecialize(expression::Any))
    expression isa Expr || return expression
    head = expression.head
    parts = Any[harmless(scope, part) for part in expression.args]
    is_name(head, parts) && return Expr(head, parts...)
    callee = head === :call ? Core.eval(scope, parts[1]) : nothing
    any(known -> known === callee, NAMING_FUNCTIONS) && return Expr(head, parts...)
    (callee isa DataType && isbitstype(callee)) || error("it does more than name a type")
    fields = Any[
        Core.eval(scope, Meta.isexpr(part, :kw) ? part.args[2] : part)
        for part in parts[2:end]
    ]
    return QuoteNode(printed_value(callee, fields))
end

"""
A value in a type, such as the `'s'` in the type of Printf's `%s`. Julia prints it as a call with its
bits or its fields, which its constructor would take for something else.
"""
function printed_value(@nospecialize(type::DataType), fields::Vector{Any})
    if !isprimitivetype(type)
        return ccall(:jl_new_structv, Any, (Any, Ptr{Any}, UInt32), type, fields, length(fields))
    end
    number = only(fields)::Number
    is_bits = number isa Unsigned && sizeof(number) == sizeof(type)
    return is_bits ? Core.bitcast(type, number) : type(number)
end

"In a named tuple, `=` gives a field its name. Anywhere else it would assign."
function with_keywords(@nospecialize(expression::Any))
    expression isa Expr || return expression
    parts = Any[with_keywords(part) for part in expression.args]
    is_named = expression.head === :tuple &&
        !isempty(parts) &&
        all(part -> Meta.isexpr(part, :(=)), parts)
    is_named &&
        return Expr(:tuple, Expr(:parameters, Any[Expr(:kw, part.args...) for part in parts]...))
    return Expr(expression.head, parts...)
end

"""
Precompile the statement in `line`, and add its signature. Returns whether it applies to the image.
"""
function add_statement!(signatures::Vector{Type}, scope::Module, line::String)::Bool
    statement = Meta.parse(line; raise = false)
    Meta.isexpr(statement, :call, 2) || return false
    try
        signature = Core.eval(scope, harmless(scope, with_keywords(statement.args[2])))
        precompile(signature) || return false
        push!(signatures, signature)
        return true
    catch exception
        # It names something that the workload defined, or a type that Julia cannot print.
        exception isa InterruptException && rethrow()
        return false
    end
end

"A trace leaves out the printing to a pipe that Julia's own image has compiled already."
function add_printing!(signatures::Vector{Type}, stream::Type)
    twins = IdDict{Any, Any}(
        Base.PipeEndpoint => stream,
        IOContext{Base.PipeEndpoint} => IOContext{stream},
    )
    wanted = Any[]
    for f in (print, println, show, write), method in methods(f), instance in Base.specializations(
            method,
        )
        Base.isdispatchtuple(instance.specTypes) || continue
        types = Any[get(twins, type, type) for type in instance.specTypes.parameters]
        Tuple{types...} === instance.specTypes || push!(wanted, Tuple{types...})
    end
    append!(signatures, filter(precompile, wanted))
end

"Precompile each statement of `trace`, and return their signatures."
function replay(trace::String)::Vector{Type}
    signatures = Type[]
    scope = Module(:JlkilnReplay)
    for (id, mod) in Base.loaded_modules
        name = Symbol(id.name)
        name in (:Base, :Core, :Main) ||
            isdefined(scope, name) ||
            Core.eval(scope, :(const $name = $mod))
    end
    foreach(
        stream -> add_printing!(signatures, Core.eval(scope, Meta.parse(stream))),
        OTHER_STREAMS,
    )
    statements = 0
    applied = 0
    for line in eachline(trace)
        statements += 1
        applied += add_statement!(signatures, scope, line)
        # Julia's precompiler ran in the traced process too. It is large, and no part of the
        # workload.
        (occursin(PIPE, line) && !occursin("Base.Precompilation.", line)) || continue
        foreach(
            stream -> add_statement!(signatures, scope, replace(line, PIPE => stream)),
            OTHER_STREAMS,
        )
    end
    println(
        stderr,
        "Statements in the trace: $statements. Those that apply to the image: $applied.",
    )
    return signatures
end

end
