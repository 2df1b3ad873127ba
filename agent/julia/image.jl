# Entry point for `julia --output-o`. The driver runs in a module of its own so that the image's `Main`
# stays as empty as stock Julia's.
Base.include(Module(:JlkilnImage), joinpath(@__DIR__, "image_driver.jl"))
