using Test
using Main: Jlkiln

Protocol = Jlkiln.load(:Protocol)

struct Inner
    count::Int
end

struct Outer
    packages::Vector{Base.PkgId}
    mode::Symbol
    inner::Union{Inner, Nothing}
    missing_text::Union{String, Nothing}
end

file = joinpath(mktempdir(), "Outer.toml")
uuid = "8dfed614-e22c-5e08-85e1-65c5234f0b40"
write(file, "mode = 'quick'\ninner.count = 2\n[[packages]]\nname = 'Test'\nuuid = '$uuid'")
request = Protocol.read_request(Outer, file)
@test request.packages == [Base.PkgId(Test)]
@test (request.mode, request.inner, request.missing_text) == (:quick, Inner(2), nothing)
@test_throws TypeError Protocol.decode(Inner, Dict{String, Any}("count" => "two"))
@test_throws TypeError Protocol.decode(Inner, Dict{String, Any}())

Protocol.reply((; text = "a\"\n\xffé", items = Any[Inner(1), nothing, true], table = Dict(
    "id" => typemax(UInt64),
)))
expected = """{"text":"a\\u0022\\u000a\ufffdé","items":[{"count":1},null,true],"table":{"id":18446744073709551615}}"""
@test read(replace(file, ".toml" => ".json"), String) == expected
