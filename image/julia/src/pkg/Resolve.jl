"""
Completes the manifest of the active project, changing as little of it as possible. No package's
code runs.
"""
module Resolve

import Pkg
import TOML
using Pkg: Operations
using ..Manifests: Table
using ..Registries: is_pkg_error, with_registries
using ..Repositories: PinnedTree, install_tree

struct GitSource
    url::String
    rev::Union{String, Nothing}
    subdir::Union{String, Nothing}
end

struct Request
    trees::Vector{PinnedTree}
    repositories::Vector{GitSource}
    update::Bool
end

const Pins = Vector{Base.UUID}

"""
Pkg follows each resolve with artifact downloads and build scripts, and has no option against that.
Even to list a package's artifacts may run a script of the package's.
"""
function skip_installing()
    for name in (:collect_artifacts, :download_artifacts, :show_update, :build_versions)
        isdefined(Operations, name) ||
            error(
                "Pkg has no `$name` on Julia $VERSION, so jlkiln cannot keep it from running scripts",
            )
        original = getglobal(Operations, name)
        foreach(Base.delete_method, methods(original))
        foreach(
            Base.delete_method,
            methods(Core.kwcall, Tuple{NamedTuple, typeof(original), Vararg{Any}}),
        )
        Core.eval(Operations, :($name(arguments::Any...; options...)::Vector{Any} = []))
    end
end

"""
Pin a `[sources]` URL in `manifest`. Pkg does so itself only from 1.11, and only for the active
project.
"""
function pin_repository!(manifest::Table, source::GitSource)
    spec = Pkg.PackageSpec(; source.url, source.rev, source.subdir)
    Pkg.API.handle_package_input!(spec)
    Pkg.Types.handle_repo_add!(Pkg.Types.Context(), spec)
    project = TOML.parsefile(Pkg.Types.projectfile_path(Operations.find_installed(
        spec.name,
        spec.uuid,
        spec.tree_hash,
    )))
    entry = Table(
        "version" => get(project, "version", "0.0.0"),
        "uuid" => string(spec.uuid),
        "git-tree-sha1" => string(spec.tree_hash),
        "repo-url" => spec.repo.source,
        "repo-rev" => spec.repo.rev,
    )
    spec.repo.subdir === nothing || (entry["repo-subdir"] = spec.repo.subdir)
    manifest["deps"][spec.name] = [entry]
end

function pruned_context()::Pkg.Types.Context
    context = Pkg.Types.Context()
    Operations.prune_manifest(context.env)
    return context
end

"""
The packages whose version a registry gave, with the direct dependencies first.

An entry with no tree is a standard library of the Julia that wrote it. This one may not have it.
"""
function registry_pins(env::Pkg.Types.EnvCache)::Pins
    pins = Base.UUID[
        uuid
        for (uuid, entry) in env.manifest
        if entry.tree_hash !== nothing && !cannot_move(entry)
    ]
    return sort!(pins; by = uuid -> (uuid ∉ values(env.project.deps), env.manifest[uuid].name))
end

function cannot_move(entry::Pkg.Types.PackageEntry)::Bool
    return entry.pinned || entry.path !== nothing || entry.repo.source !== nothing
end

function fixed_packages(env::Pkg.Types.EnvCache, kept::Pins)::Vector{Pkg.PackageSpec}
    packages = Operations.load_manifest_deps(env.manifest)
    return filter(
        package -> package.uuid in kept || cannot_move(env.manifest[package.uuid]),
        packages,
    )
end

"Whether the project has a solution with the versions of `kept`. Nothing is downloaded or written."
function can_keep(context::Pkg.Types.Context, kept::Pins)::Bool
    packages = Operations.load_direct_deps(
        context.env,
        fixed_packages(context.env, kept);
        preserve = Pkg.PRESERVE_NONE,
    )
    try
        Operations.check_registered(context.registries, packages)
        Operations.resolve_versions!(context.env, context.registries, packages, VERSION, false)
    catch exception
        is_pkg_error(exception) || rethrow()
        return false
    end
    return true
end

"""
`kept`, and as many of `wanted` as fit with it. Halving finds a few misfits among hundreds in a few
tries.
"""
function keep_most(context::Pkg.Types.Context, kept::Pins, wanted::Pins)::Pins
    can_keep(context, [kept; wanted]) && return [kept; wanted]
    length(wanted) <= 1 && return kept
    half = length(wanted) ÷ 2
    return keep_most(context, keep_most(context, kept, wanted[1:half]), wanted[half + 1:end])
end

function resolve(context::Pkg.Types.Context, kept::Pins)
    Operations.up(context, fixed_packages(context.env, kept), Pkg.UPLEVEL_FIXED)
end

function resolve_with_all_pins()
    context = pruned_context()
    return resolve(context, registry_pins(context.env))
end

"For a manifest that no longer fits the compat bounds, or this Julia."
function resolve_with_most_pins()
    context = pruned_context()
    kept = can_keep(context, Pins()) ?
        keep_most(context, Pins(), registry_pins(context.env)) :
        Pins()
    return resolve(context, kept)
end

function main(request::Request)
    skip_installing()
    invokelatest(resolve_project, request)
end

function resolve_project(request::Request)
    path = joinpath(dirname(Base.active_project()), "Manifest.toml")
    manifest = TOML.parsefile(path)
    # Pkg would refuse to read it while these entries are missing.
    rm(path)
    foreach(install_tree, request.trees)
    foreach(source -> pin_repository!(manifest, source), request.repositories)
    open(io -> TOML.print(io, manifest), path, "w")
    try
        # A pin may only be newer than the registries at hand, so they are fetched before it is
        # given up.
        with_registries(resolve_with_all_pins; refresh = request.update)
    catch exception
        is_pkg_error(exception) || rethrow()
        resolve_with_most_pins()
    end
end

end
