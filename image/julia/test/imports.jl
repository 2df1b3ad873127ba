# Every module loads, and imports each name that it uses.

using Test
using Main: Jlkiln

function names_in(folder)
    return [
        Symbol(chop(file; tail = 3))
        for file in readdir(folder)
        if occursin(r"^[A-Z].*\.jl$", file)
    ]
end
folders = filter(isdir, [joinpath(@__DIR__, "..", "src", folder) for folder in Jlkiln.FOLDERS])
# Neither PackageCompiler nor CUDA.jl is installed. The opt-in tests load these.
needs_cuda(name) = occursin(r"^using \.\.Cuda:|^module Cuda$"m, read(name, String))
kernels = readdir(joinpath(@__DIR__, "..", "src", "kernels"); join = true)
left_out = [:WithPackageCompiler; Symbol.(chop.(basename.(filter(needs_cuda, kernels)); tail = 3))]
modules = Jlkiln.load.(setdiff(mapreduce(names_in, vcat, folders), left_out))
@test length(modules) > 50

function globals(item)
    return item isa GlobalRef ?
        [item] :
        item isa Expr ? mapreduce(globals, vcat, item.args; init = []) : []
end
undefined = Set{GlobalRef}()
for method in Jlkiln.Instances.all_methods()
    (method.module in modules && isdefined(method, :source)) || continue
    for statement in Base.uncompressed_ir(method).code, name in globals(statement)
        # `@async` asks for such a name, and does without it.
        startswith(String(name.name), "##") && continue
        name.mod === method.module || continue
        isdefined(name.mod, name.name) || push!(undefined, name)
    end
end
@test undefined == Set()
