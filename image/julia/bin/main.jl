# Runs the program whose request jlkiln has left.

include("../src/Jlkiln.jl")
Jlkiln.run()
