# Launches a kernel through `CUDA`, which is CUDA.jl or CUDACore, and compares its result.
# `Smoke.jl` includes this in a module that has `CUDA`, since its macro must exist first.

function add_index!(values::AbstractVector{Int32})
    i = CUDA.threadIdx().x
    CUDA.sync_threads()
    @inbounds values[i] += i
    return nothing
end

CUDA.functional(true)
let values = CUDA.CuArray(fill(Int32(100), 64))
    CUDA.@cuda threads = 64 add_index!(values)
    Array(values) == 101:164 || error("the kernel gave a wrong result: $(Array(values))")
    println("ran a kernel on ", CUDA.name(CUDA.device()))
end
