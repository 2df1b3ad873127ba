"The small ways in which Julia's series differ. Larger ones are modules in each series' folder."
module Facts

"Whether the image writer compiles a method for its signature alone, though nothing calls it."
const COMPILES_UNCALLED_METHODS = VERSION >= v"1.12-"

"Whether the built-in parser lacks syntax that packages use. The other one must first be compiled."
const NEEDS_JULIA_SYNTAX = VERSION >= v"1.11-"

"Whether a package's cache keeps a GPU's inferred code apart from the host's."
const CACHES_GPU_CODE = VERSION >= v"1.12-"

"Whether the module `StockCode` works."
const CAN_LEAVE_OUT_STOCK_CODE = v"1.12-" <= VERSION < v"1.13-"

"Have trimming keep each function that is exported to C."
function keep_exported_functions()
    @static if VERSION >= v"1.13-"
        Core.Compiler.add_ccallable_entrypoints!()
    else
        @ccall jl_add_ccallable_entrypoints()::Cvoid
    end
end

"Have Julia verify these `entries` of a package's cache. From 1.13 on, loading has verified all."
function verify_cached_code(entries::Vector{Any})
    @static if VERSION < v"1.13-"
        Base.StaticData.insert_backedges(Any[], entries, Any[], Any[])
    end
end

"Whether the compiler has shown that a call with these `effects` does nothing undefined."
function is_well_defined(effects::Core.Compiler.Effects)
    return VERSION >= v"1.12-" ? Core.Compiler.is_noub(effects) : Core.Compiler.is_nothrow(effects)
end

end
