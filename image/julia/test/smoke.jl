using Test

# It runs a kernel on the processor, and refuses one that returns a value, as CUDA.jl does.
module CUDA
    const THREAD = Ref(0)
    const CuArray = Array
    threadIdx() = (; x = THREAD[])
    sync_threads() = nothing
    functional(_) = true
    device() = 0
    name(_) = "a stand-in"

    macro cuda(threads, call)
        return quote
            for thread in 1:$(threads.args[2])
                THREAD[] = thread
                $(esc(call)) === nothing || error("the kernel returns a value")
            end
        end
    end
end

@testset "the default check's kernel is one that CUDA.jl takes" begin
    file = joinpath(@__DIR__, "../src/check/kernel.jl")
    @test redirect_stdout(() -> Base.include(@__MODULE__, file), devnull) === nothing
end
