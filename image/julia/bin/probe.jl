# A chained image includes this when it starts with `JLKILN_PROBE` set, before any package's
# `__init__`.

Base.include(@__MODULE__, joinpath(dirname(@__DIR__), "src", "Jlkiln.jl"))
Jlkiln.call(Jlkiln.load(:Probe), :main)
