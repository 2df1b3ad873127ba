using Test

include("../src/Jlkiln.jl")

@testset "Jlkiln" begin
    @testset "$name" for name in (
            "imports",
            "protocol",
            "units",
            "kernels",
            "replay",
            "leaks",
            "interface",
            "runtime",
            "smoke",
        )
        Base.include(Module(), joinpath(@__DIR__, name * ".jl"))
    end
end
