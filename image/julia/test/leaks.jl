using Test
using Main: Jlkiln

DeviceSymbols = Jlkiln.load(:DeviceSymbols)

function leaks(ir)
    found = DeviceSymbols.Leak[]
    DeviceSymbols.leaks_in_text!(found, ir)
    return [leak.symbol for leak in found]
end

@test leaks("%1 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()") == ["llvm.nvvm.read.ptx.sreg.tid.x"]
@test leaks("declare float @__nv_sinf(float)\n%1 = call float @__nv_sinf(float %0)") ==
    ["__nv_sinf"]
@test leaks("call void asm sideeffect \"exit;\", \"\"()") == ["exit;"]
@test leaks("declare float @__nv_sinf(float)") == []
@test leaks("; @llvm.nvvm.barrier0\n%1 = call double @llvm.sqrt.f64(double %0)") == []

@test Jlkiln.call(Jlkiln.load(:PlantedScan), :fault) === nothing
