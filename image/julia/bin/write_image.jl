# The script of `julia --output-o`. The program runs in a module with no name in `Main`, so that the
# image's `Main` stays as empty as stock Julia's.
let scope = Module(:JlkilnWriter)
    # This code runs once, so compiling it well costs more than running it.
    Core.eval(scope, :(Base.Experimental.@compiler_options optimize = 0 max_methods = 1))
    Base.include(scope, joinpath(dirname(@__DIR__), "src", "Jlkiln.jl"))
    Core.eval(scope, :(Jlkiln.call(Jlkiln.load(:WriterProcess), :start_up)))
    Core.eval(scope, :(Jlkiln.run()))
end
