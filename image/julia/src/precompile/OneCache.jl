"""
Makes one cache, in the depot and the environment that this process was given.

The arguments: whether it is of an extension, a count, so many packages, and flags for the
precompile process. The first of the packages is the one to precompile, and the rest are the
extensions that it loads.
"""
module OneCache

using Base: PkgId
using ..CacheWorker: compile_cache
using ..Units: Unit

"The exit code of a precompile process whose package says `__precompile__(false)`."
const NOT_PRECOMPILABLE = 125

function parse_id(text::String)::PkgId
    uuid, name = split(text, ' '; limit = 2)
    return PkgId(Base.UUID(uuid), String(name))
end

function main(arguments::Vector{String})::Int
    is_extension = parse(Bool, popfirst!(arguments))
    count = parse(Int, popfirst!(arguments))
    ids = PkgId[parse_id(popfirst!(arguments)) for _ in 1:count]
    unit = Unit(first(ids), [], is_extension, ids[2:end], [])
    try
        result = compile_cache(unit, Cmd(arguments), stderr)
        return result isa Base.PrecompilableError ? NOT_PRECOMPILABLE : 0
    catch exception
        # This is how Julia says that the precompile process failed, which has told why.
        exception isa ErrorException || rethrow()
        return 1
    end
end

end
