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

"""
Whether evaluating `expression` can only name a type. A trace may come from another machine, which
must not be able to run its own code here.
"""
function only_names(scope::Module, @nospecialize(expression::Any))::Bool
    expression isa Expr || return true
    head, arguments = expression.head, expression.args
    all(argument -> only_names(scope, argument), head === :call ? arguments[2:end] : arguments) ||
        return false
    head === :macrocall && return arguments[1] in LITERAL_MACROS
    head === :call ||
        return head in (:., :curly, :where, :<:, :>:, :comparison, :tuple, :parameters, :kw)
    only_names(scope, arguments[1]) || return false
    callee = Core.eval(scope, arguments[1])
    # A parameter such as `Int32(1)`, or a value of an enum.
    is_number = callee isa DataType &&
        isprimitivetype(callee) &&
        all(argument -> argument isa Number, arguments[2:end])
    return is_number ||
        callee === typeof ||
        callee === getfield ||
        callee === Symbol ||
        callee === (<:)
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
        expression = with_keywords(statement.args[2])
        only_names(scope, expression) || return false
        signature = Core.eval(scope, expression)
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
