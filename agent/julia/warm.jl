# Precompiles and loads the packages, then runs the workload. Julia traces what it compiles meanwhile.

module JlkilnWarm

include("protocol.jl")

"Run a package's `deps/build.jl` as Pkg would, in a process of its own."
function build_package(script::String)::Nothing
    run(Cmd(`$(Base.julia_cmd()) --startup-file=no $script`; dir = dirname(script)))
    return nothing
end

"`--color=no` wraps the standard streams. A user's are bare, and code is compiled for their type."
function unwrap_streams()::Nothing
    stdout isa IOContext && setglobal!(Base, :stdout, stdout.io)
    stderr isa IOContext && setglobal!(Base, :stderr, stderr.io)
    return nothing
end

function main(request::Request)::Nothing
    foreach(build_package, strings(request, "build_scripts"))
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
