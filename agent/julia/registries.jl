# Pkg, without the network unless the work needs it.

import Pkg

"""
Call `f`, and if Pkg cannot manage with the registries at hand, fetch them and call it again.

jlkiln puts an empty registry on the depot path, which stops Pkg from downloading one unasked.
"""
function with_registries(f::Function; refresh::Bool = false)::Nothing
    Pkg.UPDATED_REGISTRY_THIS_SESSION[] = true
    offline = Pkg.OFFLINE_MODE[]
    if !refresh || offline
        try
            f()
            return nothing
        catch error
            (offline || !(error isa Union{Pkg.Types.PkgError,Pkg.Resolve.ResolverError})) && rethrow()
        end
    end
    try
        only_ours = length(Pkg.Registry.reachable_registries()) <= 1
        only_ours ? Pkg.Registry.download_default_registries(stderr; only_if_empty = false) : Pkg.Registry.update()
    catch error
        println(stderr, "No registry could be fetched: ", first(split(sprint(showerror, error), '\n')))
    end
    f()
    return nothing
end
