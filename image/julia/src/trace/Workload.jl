"""
Precompiles and loads the packages, then runs the workload. Julia traces what it compiles meanwhile.
"""
module Workload

# This code runs once, and compiling it would take longer than running it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

using ..Jlkiln: call, load
using ..Protocol: announce, reply

struct KernelCapture
    file::String
    live_trace::String
    trace::String
end

struct Request
    packages::Vector{Base.PkgId}
    workload::Union{String, Nothing}
    kernels::Union{KernelCapture, Nothing}
end

"`--color=no` wraps the standard streams. A user's are bare, and code is compiled for their type."
function unwrap_streams()
    stdout isa IOContext && setglobal!(Base, :stdout, stdout.io)
    stderr isa IOContext && setglobal!(Base, :stderr, stderr.io)
end

function main(request::Request)
    foreach(Base.require, request.packages)
    reply(nothing)
    request.workload === nothing && return
    announce("workload")
    empty!(ARGS)
    unwrap_streams()
    packages_world = Base.get_world_counter()
    Base.include(Main, request.workload)
    request.kernels === nothing || note_kernels(request.kernels, packages_world)
end

"An image is of use without its kernels, so a fault here does not fail the workload."
function note_kernels(capture::KernelCapture, packages_world::UInt)
    # What is compiled from here on is no part of the workload.
    cp(capture.live_trace, capture.trace; force = true)
    try
        call(load(:Capture), :capture_kernels, capture.file, packages_world)
    catch exception
        println(
            stderr,
            "The kernels could not be noted: ",
            first(split(sprint(showerror, exception), '\n')),
        )
    end
end

end
