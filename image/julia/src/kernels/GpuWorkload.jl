"""
What follows a project's own workload, if CUDA.jl is loaded. It has Julia compile what any program
for a GPU needs, so that the trace holds that too.
"""
module GpuWorkload

using ..Cuda: CUDA, sample_job, unfreeze_compiler

const OPERATIONS = joinpath(@__DIR__, "common_operations.jl")

"This needs no GPU."
function run_compiler()
    unfreeze_compiler()
    invokelatest(CUDA.compile, sample_job())
end

function run_common_operations()
    unfreeze_compiler()
    scope = Module(:JlkilnOperations)
    Core.eval(scope, :(const CUDA = $CUDA))
    operations = Meta.parseall(read(OPERATIONS, String)).args
    for T in (Float32, Float64), dimensions in ((4096,), (64, 64))
        host = reshape(T[sqrt(index) for index in 1:4096], dimensions)
        Core.eval(scope, :(T = $T; host = $host; x = CUDA.CuArray(host); y = CUDA.CuArray(host)))
        for operation in operations
            try
                Core.eval(scope, operation)
            catch exception
                println(stderr, "A common operation failed: $operation: $(typeof(exception))")
            end
        end
    end
    CUDA.synchronize()
end

end
