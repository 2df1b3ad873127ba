# A sysimage of format 1 cannot refuse a project that it is stale for. `jlkiln exec` has it load
# this file first.

module JlkilnFormat1

Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

include("../src/runtime/Manifests.jl")
include("../src/runtime/Staleness.jl")

let request = Base.parsed_toml(pop!(ENV, "JLKILN_REQUEST"))
    packages = Staleness.describe_packages(request["root"], request["developed"])
    Staleness.compare_with_environment(request["name"], request["root"], packages)
end

end
