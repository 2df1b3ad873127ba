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
    packages_world = Base.get_world_counter()
    Base.include(Main, request["workload"])
    haskey(request, "kernels") && note_kernels(request, packages_world)
    return nothing
end

"An image is of use without its kernels, so a fault here does not fail the workload."
function note_kernels(request::Request, packages_world::UInt)::Nothing
    # What is compiled from here on is no part of the workload.
    cp(request["live_trace"], request["trace"]; force = true)
    try
        Base.include(@__MODULE__, joinpath(@__DIR__, "kernels", "capture.jl"))
        invokelatest(invokelatest(getglobal, @__MODULE__, :capture_kernels), request["kernels"], packages_world)
    catch exception
        println(stderr, "The kernels could not be noted: ", first(split(sprint(showerror, exception), '\n')))
    end
    return nothing
end

end

JlkilnWarm.main(JlkilnWarm.read_request(ARGS[1]))
