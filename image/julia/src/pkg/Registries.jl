"Pkg, without the network unless the work needs it."
module Registries

import Pkg

is_pkg_error(exception::Any)::Bool = exception isa
    Union{Pkg.Types.PkgError, Pkg.Resolve.ResolverError}

"Update the registries, and add those of the package server. With none at all, take Pkg's default."
function fetch_registries()
    present = [registry.uuid for registry in Pkg.Registry.reachable_registries()]
    has_own = length(present) > 1
    has_own && Pkg.Registry.update()
    served = setdiff(keys(Pkg.Registry.pkg_server_registry_urls()), present)
    if !isempty(served)
        Pkg.Registry.add([Pkg.RegistrySpec(; uuid) for uuid in served])
    elseif !has_own
        Pkg.Registry.add("General")
    end
end

"""
Call `f`, and if Pkg cannot manage with the registries at hand, fetch them and call it again.

jlkiln puts an empty registry on the depot path, which stops Pkg from downloading one unasked.
"""
function with_registries(f::Function; refresh::Bool = false)
    Pkg.UPDATED_REGISTRY_THIS_SESSION[] = true
    offline = Pkg.OFFLINE_MODE[]
    if !refresh || offline
        try
            f()
            return
        catch exception
            (offline || !is_pkg_error(exception)) && rethrow()
        end
    end
    try
        fetch_registries()
    catch exception
        println(
            stderr,
            "No registry could be fetched: ",
            first(split(sprint(showerror, exception), '\n')),
        )
    end
    f()
end

end
