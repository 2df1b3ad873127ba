# Precompiles and loads the packages, then runs the workload. Julia traces what it compiles meanwhile.

module JlkilnWarm

include("protocol.jl")

"`--color=no` wraps the standard streams. A user's are bare, and code is compiled for their type."
function unwrap_streams()::Nothing
    stdout isa IOContext && setglobal!(Base, :stdout, stdout.io)
    stderr isa IOContext && setglobal!(Base, :stderr, stderr.io)
    return nothing
end

function main(request::Request)::Nothing
    foreach(Base.require, package_ids(request))
    haskey(request, "workload") || return nothing
    announce("workload")
    empty!(ARGS)
    unwrap_streams()
    Base.include(Main, request["workload"])
    return nothing
end

end

JlkilnWarm.main(JlkilnWarm.read_request(ARGS[1]))
