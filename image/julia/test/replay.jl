using Test
using Main: Jlkiln

Replay = Jlkiln.load(:Replay)

applies(line) = Replay.add_statement!(Type[], Module(), line)
@test applies("precompile(Tuple{typeof(Base.identity), Base.Val{Int32(1)}})")
@test applies("precompile(Tuple{typeof(Base.identity), Base.Val{(a = 1, b = :c)}})")
@test !applies("precompile(Tuple{typeof(Main.of_the_workload), Int})")
@test applies("precompile(Tuple{typeof(Base.identity), Type{Ref{T} where Int <: T <: Real}})")
@test !applies("precompile(Tuple{")

# Each is printed as Julia prints it in a trace.
@eval Main module Printed
@enum Side::Int8 left = -2
struct Checked
    letter::Char
    Checked(::Int) = new('x')
end
end
for value in ('s', 'é', Main.Printed.left, Main.Printed.Checked(1), 1 // 2, RoundUp, (1, 'c'))
    signature = Tuple{typeof(identity), Val{value}}
    text = mktemp() do path, file
        ccall(:jl_static_show, Csize_t, (Ptr{Cvoid}, Any), file.ios, signature)
        close(file)
        read(path, String)
    end
    signatures = Type[]
    Replay.add_statement!(signatures, Main, "precompile($text)")
    @test signatures == [signature]
end

# A trace may come from another machine, and must run no code.
marker = joinpath(mktempdir(), "ran")
for call in (
        "touch($(repr(marker)))",
        "(touch($(repr(marker))); Int)",
        "touch.($(repr(marker)))",
        "Base.touch.(($(repr(marker)),))",
        "@eval(touch($(repr(marker))))",
    )
    @test !applies("precompile(Tuple{typeof(Base.identity), $call})")
end
@test !ispath(marker)
