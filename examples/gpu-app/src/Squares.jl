"Adds up squares that a GPU computed, through NVIDIA's driver alone."
module Squares

const DRIVER = "libcuda.so.1"
const COUNT = 256
const Handle = Ptr{Cvoid}

const KERNEL = """
.version 6.0
.target sm_50
.address_size 64
.visible .entry squares(.param .u64 output) {
    .reg .b32 %r<3>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd1, [output];
    cvta.to.global.u64 %rd1, %rd1;
    mov.u32 %r1, %tid.x;
    mul.lo.u32 %r2, %r1, %r1;
    mul.wide.u32 %rd2, %r1, 4;
    add.u64 %rd3, %rd1, %rd2;
    st.global.u32 [%rd3], %r2;
    ret;
}
"""

"Stop at the first driver call that fails. Falling back to the CPU would hide a broken GPU."
function check(status::Cint)::Nothing
    status == 0 && return nothing
    println(Core.stderr, "the CUDA driver gave error " * string(status))
    exit(1)
end

function squares()::Vector{UInt32}
    device, context, program, kernel = Ref{Cint}(0), Ref{Handle}(), Ref{Handle}(), Ref{Handle}()
    check(@ccall DRIVER.cuInit(0::Cuint)::Cint)
    check(@ccall DRIVER.cuDeviceGet(device::Ptr{Cint}, 0::Cint)::Cint)
    check(@ccall DRIVER.cuDevicePrimaryCtxRetain(context::Ptr{Handle}, device[]::Cint)::Cint)
    check(@ccall DRIVER.cuCtxSetCurrent(context[]::Handle)::Cint)
    check(@ccall DRIVER.cuModuleLoadData(program::Ptr{Handle}, KERNEL::Cstring)::Cint)
    check(@ccall DRIVER.cuModuleGetFunction(kernel::Ptr{Handle}, program[]::Handle, "squares"::Cstring)::Cint)
    result, buffer = zeros(UInt32, COUNT), UInt64[0]
    check(@ccall DRIVER.cuMemAlloc_v2(buffer::Ptr{UInt64}, sizeof(result)::Csize_t)::Cint)
    GC.@preserve buffer check(@ccall DRIVER.cuLaunchKernel(
        kernel[]::Handle, 1::Cuint, 1::Cuint, 1::Cuint, COUNT::Cuint, 1::Cuint, 1::Cuint,
        0::Cuint, C_NULL::Handle, [pointer(buffer)]::Ptr{Ptr{UInt64}}, C_NULL::Handle,
    )::Cint)
    check(@ccall DRIVER.cuMemcpyDtoH_v2(result::Ptr{UInt32}, buffer[1]::UInt64, sizeof(result)::Csize_t)::Cint)
    return result
end

function (@main)(::Vector{String})::Cint
    println(Core.stdout, "sum = " * string(sum(squares())))
    return 0
end

end
