"Pkg, without the network unless the work needs it."
module Registries

import Pkg

is_pkg_error(exception::Any)::Bool = exception isa
    Union{Pkg.Types.PkgError, Pkg.Resolve.ResolverError}

"Update the registries. With none yet, take those of the package server, or else Pkg's default."
function fetch_registries()
    if length(Pkg.Registry.reachable_registries()) > 1
        Pkg.Registry.update()
    else
        served = [
            Pkg.RegistrySpec(; uuid)
            for uuid in keys(Pkg.Registry.pkg_server_registry_urls())
        ]
        isempty(served) ? Pkg.Registry.add("General") : Pkg.Registry.add(served)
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
