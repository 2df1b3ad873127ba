"The few calls into the toolchain's own libLLVM that reading bitcode needs."
module LibLLVM

const LLVM = Base.libllvm_path()
const Handle = Ptr{Cvoid}

"Call `f` with the module that `bitcode` holds, or return `nothing` if it holds none."
function with_module(f::Function, bitcode::Vector{UInt8})
    context = ccall((:LLVMContextCreate, LLVM), Handle, ())
    GC.@preserve bitcode try
        buffer = ccall(
            (:LLVMCreateMemoryBufferWithMemoryRange, LLVM),
            Handle,
            (Ptr{UInt8}, Csize_t, Cstring, Cint),
            bitcode,
            length(bitcode),
            "",
            0,
        )
        mod, message = Ref{Handle}(C_NULL), Ref{Ptr{UInt8}}(C_NULL)
        failed = ccall(
            (:LLVMParseBitcodeInContext, LLVM),
            Cint,
            (Handle, Handle, Ptr{Handle}, Ptr{Ptr{UInt8}}),
            context,
            buffer,
            mod,
            message,
        )
        ccall((:LLVMDisposeMemoryBuffer, LLVM), Cvoid, (Handle,), buffer)
        return failed == 0 ? f(mod[]) : nothing
    finally
        ccall((:LLVMContextDispose, LLVM), Cvoid, (Handle,), context)
    end
end

function take_message(message::Ptr{UInt8})::String
    text = unsafe_string(message)
    ccall((:LLVMDisposeMessage, LLVM), Cvoid, (Ptr{UInt8},), message)
    return text
end

function module_text(mod::Handle)::String
    return take_message(ccall((:LLVMPrintModuleToString, LLVM), Ptr{UInt8}, (Handle,), mod))
end

end
