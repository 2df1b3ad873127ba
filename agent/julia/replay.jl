# Compiles what the workload compiled.

"A workload prints to a pipe. Code is compiled for each type of stream, and users also print to these."
const OTHER_STREAMS = ("Base.TTY", "Base.IOStream")
const PIPE = "Base.PipeEndpoint"

"Statements about the workload's own definitions cannot apply, and are skipped."
function add_statement!(signatures::Vector{Type}, scope::Module, line::String)::Nothing
    statement = Meta.parse(line; raise = false)
    Meta.isexpr(statement, :call, 2) || return nothing
    try
        signature = Core.eval(scope, statement.args[2])
        precompile(signature) && push!(signatures, signature)
    catch
    end
    return nothing
end

"A trace leaves out the printing to a pipe that Julia's own image has compiled already."
function add_printing!(signatures::Vector{Type}, stream::Type)::Nothing
    twins = IdDict{Any,Any}(Base.PipeEndpoint => stream, IOContext{Base.PipeEndpoint} => IOContext{stream})
    wanted = Any[]
    for f in (print, println, show, write), method in methods(f), instance in Base.specializations(method)
        Base.isdispatchtuple(instance.specTypes) || continue
        types = Any[get(twins, type, type) for type in instance.specTypes.parameters]
        Tuple{types...} === instance.specTypes || push!(wanted, Tuple{types...})
    end
    append!(signatures, filter(precompile, wanted))
    return nothing
end

"Precompile each statement of `trace`, and return their signatures."
function replay(trace::String)::Vector{Type}
    signatures = Type[]
    scope = Module(:JlkilnReplay)
    for (id, mod) in Base.loaded_modules
        name = Symbol(id.name)
        name in (:Base, :Core, :Main) || isdefined(scope, name) || Core.eval(scope, :(const $name = $mod))
    end
    foreach(stream -> add_printing!(signatures, Core.eval(scope, Meta.parse(stream))), OTHER_STREAMS)
    for line in eachline(trace)
        add_statement!(signatures, scope, line)
        # Julia's precompiler ran in the traced process too. It is large, and no part of the workload.
        occursin(PIPE, line) && !occursin("Base.Precompilation.", line) || continue
        foreach(stream -> add_statement!(signatures, scope, replace(line, PIPE => stream)), OTHER_STREAMS)
    end
    return signatures
end
