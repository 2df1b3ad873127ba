using Test
using Main: Jlkiln

CInterface = Jlkiln.load(:CInterface)

struct Point{T}
    x::T
    default::NTuple{2, Int8}
end

definitions = CInterface.Definitions(IdDict(), [], [], [])
@test CInterface.declare!(definitions, Ptr{Ptr{Float64}}, "rows") == "double **rows"
@test CInterface.declare!(definitions, Point{Float32}, "at") == "Point_Float32 at"
@test definitions.bodies == ["struct Point_Float32 {\n    float x;\n    int8_t field2[2];\n};"]
@test_throws ArgumentError CInterface.declare!(definitions, String, "text")
