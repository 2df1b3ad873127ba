"Finds what each of an app's executables runs."
module App

# This code runs once, and compiling it would take longer than running it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

import ..JlkilnRuntime as Runtime
using ..WriterRequests: Request

struct Executable
    name::String
    """
    A submodule or function of the package, with dots between the names. The package itself has
    none.
    """
    path::String
    flags::Vector{String}
end

"""
Those under `[apps]` in the package's Project.toml, and those that the config adds or replaces.

Julia has code compiled for a `Vector{Any}`, and would need a third of a second for a
`Vector{Executable}`.
"""
function declared_executables(request::Request, package::Module)::Vector{Any}
    # `pkgdir` refuses a package whose `entryfile` is outside src/.
    project = Base.parsed_toml(Base.current_project(dirname(pathof(package))))
    declared = Dict{String, Any}()
    for (name, app) in get(project, "apps", ())
        declared[name] = Executable(
            name,
            get(app, "submodule", ""),
            get(app, "julia_flags", String[]),
        )
    end
    for (name, path) in request.executables
        declared[name] = Executable(
            name,
            path,
            haskey(declared, name) ? declared[name].flags : String[],
        )
    end
    return Any[declared[name] for name in sort!(collect(keys(declared)))]
end

"The call that runs the module or function `target` with `args`, or `nothing`."
function entry_call(@nospecialize(target::Any))::Union{Expr, Nothing}
    if target isa Module
        isdefined(target, :julia_main) && return :($(target.julia_main)())
        has_main = isdefined(target, :main) && hasmethod(target.main, Tuple{Vector{String}})
        return has_main ? :($(target.main)(args)) : nothing
    end
    hasmethod(target, Tuple{Vector{String}}) && return :($target(args))
    return hasmethod(target, Tuple{}) ? :($target()) : nothing
end

function entry_call(package::Module, executable::Executable)::Expr
    target = package
    for name in split(executable.path, '.'; keepempty = false)
        if !(target isa Module && isdefined(target, Symbol(name)))
            error(
                "$package has no app entry point for `$(executable.name)`: it has no `$(executable.path)`",
            )
        end
        target = getglobal(target, Symbol(name))
    end
    call = entry_call(target)
    call === nothing &&
        error(
            "$target has no app entry point: define `julia_main()::Cint` or `(@main)(args)` in it",
        )
    return call
end

"""
The one with the artifact's name. Without that, the package's own entry point, or else the first
that is declared.
"""
function main_executable(name::String, package::Module, declared::Vector{Any})::Executable
    has_own_entry = entry_call(package) !== nothing
    at = findfirst(executable -> executable.name == name, declared)
    at === nothing &&
        (at = findfirst(executable -> !has_own_entry || isempty(executable.path), declared))
    return at === nothing ?
        Executable(name, "", String[]) :
        Executable(name, declared[at].path, declared[at].flags)
end

"""
Give the runtime its `entry` method. The reply gets each executable's flags for Julia, by its name.
"""
function define(request::Request, packages::Vector{Module})
    package = first(packages)
    declared = declared_executables(request, package)
    main = main_executable(request.name, package, declared)
    body = :(exit_code($(entry_call(package, main))))
    for other in declared
        other.name == main.name && continue
        body = :(name == $(other.name) ? exit_code($(entry_call(package, other))) : $body)
    end
    Core.eval(Runtime, :(entry(name::String, args::Vector{String}) = $body))
    flags = Dict{String, Any}()
    for executable in push!(declared, main)
        flags[executable.name] = vcat(executable.flags, request.julia_flags)
    end
    return Dict{String, Any}("executables" => flags)
end

entry_methods() = Method[first(methods(Runtime.run_app))]

end
