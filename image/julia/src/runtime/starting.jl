# Part of `JlkilnRuntime`: when the packages' `__init__`s run.
#
# Julia runs them all as soon as it has loaded an image. On stock Julia a package starts only in a
# process that loads it, and only once the command line has been read.

"While packages start, this says how many Julias in a row have been doing so, and with which image."
const DEPTH_VARIABLE = "JLKILN_STARTING"

"How Julia lists the `-e` with which `runner/src/launch.rs` starts an app."
const RUN_APP = "e" * "exit(JlkilnRuntime.run_app())"

"The modules that were held back, in the order in which they start."
const WAITING = Module[]

"It takes the place of a module that is held back, and has no `__init__`."
baremodule Inert end

function begin_starting(image::String)
    # An `__init__` that starts Julia runs again there. The first child is left alone, since it may
    # be a worker that needs the packages. Its own child starts none of them, and so acts as the
    # stock Julia that was meant.
    above = get(ENV, DEPTH_VARIABLE, "")
    is_grandchild = above == "2 " * image
    is_grandchild || (ENV[DEPTH_VARIABLE] = (above == "1 " * image ? "2 " : "1 ") * image)
    if is_grandchild || RUN_APP in commands()
        hold_back(; only_packages = false)
    elseif is_precompiling()
        hold_back(; only_packages = true)
        push!(Base.include_callbacks, Precompiling.start_dependencies)
    end
end

"""
The list of modules that Julia is working through. Only the outermost frame of the collector's roots
has it.
"""
function starting_order()::Vector{Any}
    # A frame is a count with flags, the frame before it, and then the address of each variable.
    ONE_VARIABLE = 5
    frame = unsafe_load(ccall(:jl_get_pgcstack, Ptr{Ptr{UInt}}, ()))
    while frame != C_NULL && unsafe_load(frame, 2) != 0
        frame = Ptr{UInt}(unsafe_load(frame, 2))
    end
    (frame == C_NULL || unsafe_load(frame) != ONE_VARIABLE) && return Any[]
    order = unsafe_load(Ptr{Any}(unsafe_load(frame, 3)))
    return order isa Vector{Any} ? order : Any[]
end

"Whether `mod` is part of one of the bundle's packages, and not of a standard library."
function is_of_package(mod::Module)::Bool
    origin = get(Base.pkgorigins, Base.PkgId(Base.moduleroot(mod)), nothing)
    path = origin === nothing ? nothing : origin.path
    return path !== nothing && !startswith(path, Sys.STDLIB::String)
end

"Move the modules that have not started yet from Julia's list to `WAITING`."
function hold_back(; only_packages::Bool)
    order = starting_order()
    is_later = false
    for at in eachindex(order)
        mod = order[at]::Module
        if is_later && (!only_packages || is_of_package(mod))
            push!(WAITING, mod)
            order[at] = Inert
        end
        is_later |= mod === @__MODULE__
    end
end

start_module(mod::Module) = ccall(:jl_init_restored_module, Cvoid, (Any,), mod)

function start_waiting_modules()
    while !isempty(WAITING)
        start_module(popfirst!(WAITING))
    end
end

"Only a precompile process needs this code, and only once, so it is interpreted."
module Precompiling
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

using Base: PkgId, UUID
using ..JlkilnRuntime: WAITING, start_waiting_modules
using ..Manifests: Table

"The project of the package that has the file `source`. It is empty if there is none."
function project_of(source::Union{String, Nothing})::Table
    file = source === nothing ? nothing : Base.current_project(dirname(source))
    return file === nothing ? Table() : Base.parsed_toml(file)
end

function source_of(id::PkgId)::Union{String, Nothing}
    return haskey(Base.pkgorigins, id) ? Base.pkgorigins[id].path : Base.locate_package(id)
end

function declared(project::Table, names::Any)::Vector{PkgId}
    uuids = merge(get(project, "deps", Table()), get(project, "weakdeps", Table()))
    return PkgId[PkgId(UUID(uuids[name]), name) for name in names if haskey(uuids, name)]
end

function dependencies(project::Table)::Vector{PkgId}
    return declared(
        project,
        setdiff(keys(get(project, "deps", Table())), keys(get(project, "weakdeps", Table()))),
    )
end

function triggers(project::Table, extension::String)::Vector{PkgId}
    return declared(project, vcat(project["extensions"][extension]))
end

"What stock Julia may load while it precompiles the package or extension in `source`."
function loaded_by(source::String, project::Table)::Set{PkgId}
    pending = dependencies(project)
    for extension in keys(get(project, "extensions", Table()))
        is_this_one = basename(source) == extension * ".jl" && extension != project["name"]
        if is_this_one
            append!(pending, triggers(project, extension))
            push!(pending, PkgId(UUID(project["uuid"]), project["name"]))
        end
    end
    projects = Dict{PkgId, Table}()
    while !isempty(pending)
        id = pop!(pending)
        haskey(projects, id) && continue
        projects[id] = project_of(source_of(id))
        append!(pending, dependencies(projects[id]))
    end
    loaded = Set(keys(projects))
    for (id, parent) in projects, extension in keys(get(parent, "extensions", Table()))
        triggers(parent, extension) ⊆ loaded &&
            push!(loaded, PkgId(Base.uuid5(id.uuid, extension), extension))
    end
    return loaded
end

"""
Julia calls this before it includes any file. The first in `Base.__toplevel__` is the one to
precompile.
"""
function start_dependencies(scope::Module, source::String)
    (scope === Base.__toplevel__ && !isempty(WAITING)) || return
    project = project_of(source)
    if !isempty(project)
        loaded = loaded_by(source, project)
        filter!(mod -> PkgId(Base.moduleroot(mod)) in loaded, WAITING)
    end
    return start_waiting_modules()
end

end
