"What a shared library exports."
module SharedLibrary

import ..JlkilnRuntime as Runtime
using ..CInterface: describe_exports
using ..Instances: all_methods
using ..WriterRequests: Request

function define(::Request, packages::Vector{Module})
    interface = describe_exports(packages, entry_methods())
    Runtime.include_part("library.jl")
    # A bare name would get the caller's library, if that has one of the name loaded.
    push!(Base.DL_LOAD_PATH, "@executable_path/../lib/julia")
    return Dict{String, Any}("interface" => interface)
end

entry_methods() = filter!(method::Method -> isdefined(method, :ccallable), all_methods())

end
