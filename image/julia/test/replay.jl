using Test
using Main: Jlkiln

Replay = Jlkiln.load(:Replay)

applies(line) = Replay.add_statement!(Type[], Module(), line)
@test applies("precompile(Tuple{typeof(Base.identity), Base.Val{Int32(1)}})")
@test applies("precompile(Tuple{typeof(Base.identity), Base.Val{(a = 1, b = :c)}})")
@test !applies("precompile(Tuple{typeof(Main.of_the_workload), Int})")
@test !applies("precompile(Tuple{")

# A trace may come from another machine, and must run no code.
marker = joinpath(mktempdir(), "ran")
for call in (
        "touch($(repr(marker)))",
        "(touch($(repr(marker))); Int)",
        "@eval(touch($(repr(marker))))",
    )
    @test !applies("precompile(Tuple{typeof(Base.identity), $call})")
end
@test !ispath(marker)
