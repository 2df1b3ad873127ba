# A sysimage of format 1 cannot refuse a project that it is stale for. `jlkiln exec` has it load this file first.

module JlkilnStaleness

Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

include("runtime/staleness.jl")

let request = Base.parsed_toml(pop!(ENV, "JLKILN_REQUEST"))
    compare_with_environment(request["name"], request["root"], describe_packages(request["root"], request["developed"]))
end

end
