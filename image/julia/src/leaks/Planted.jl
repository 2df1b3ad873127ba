"Stands for a package with leaks. Its IR is in a form that every LLVM since 15 reads."
module Planted

const IR = """
    declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
    define i32 @entry() alwaysinline {
        %value = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        ret i32 %value
    }"""

@noinline by_name() = ccall("llvm.nvvm.membar.cta", llvmcall, Cvoid, ())
by_text()::Int32 = Base.llvmcall((IR, "entry"), Int32, Tuple{})
caller()::Int = (by_name(); 1)
harmless(x::Float64)::Float64 = ccall("llvm.sqrt.f64", llvmcall, Float64, (Float64,), x)

end
