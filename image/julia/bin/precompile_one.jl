# Makes one isolated cache. `src/precompile/Isolated.jl` starts this.

include("../src/Jlkiln.jl")
exit(Jlkiln.call(Jlkiln.load(:OneCache), :main, ARGS))
