using Test
using Main: Jlkiln

CanonicalIr = Jlkiln.load(:CanonicalIr)
canonical = CanonicalIr.canonical

# What two processes may make of one kernel: `n` is their counter, and `arrange` their order.
function kernel_ir(n, arrange)
    entities = [
        "@exception$n = private constant [12 x i8] c\"@exception7\\00\"",
        "@jlkiln_symbol_61 = addrspace(1) externally_initialized global i64 0",
        "@$(n % 2) = private constant i8 1",
        "@$((n + 1) % 2) = private constant i8 2",
        "declare void @report(ptr)",
        """
        define internal void @julia_fldmod1_$n() {
          call void @report(ptr @$(n % 2))
          call void @report(ptr @exception$n)
          call void @julia_fldmod1_$n()
          ret void
        }""",
        """
        define internal void @julia_fldmod1_$(17 - n)() {
          call void @report(ptr @$((n + 1) % 2))
          ret void
        }""",
        """
        define void @julia_initialize_rng_state_$n() {
          ret void
        }""",
        """
        define ptx_kernel void @julia_named_by_user_1() {
          call void @julia_fldmod1_$n()
          call void @julia_fldmod1_$(17 - n)()
          call void @julia_initialize_rng_state_$n()
          store i64 1, ptr addrspace(1) @jlkiln_symbol_61
          ret void
        }""",
    ]
    return """
    target triple = "nvptx64-nvidia-cuda"
    $(join(arrange(entities), '\n'))
    !0 = !DISubprogram(name: "fldmod1", linkageName: "julia_fldmod1_$n")
    !1 = !DISubprogram(name: "step_2", linkageName: "step_2")
    """
end

ir = canonical(kernel_ir(7, identity))
@test ir == canonical(kernel_ir(12, reverse))
@test count('\n', ir) == count('\n', kernel_ir(7, identity))

@testset "What is named from outside, and text, stay" begin
    @test occursin("define ptx_kernel void @julia_named_by_user_1()", ir)
    @test count("@jlkiln_symbol_61", ir) == 2
    @test occursin("declare void @report(ptr)", ir)
    @test occursin("c\"@exception7\\00\"", ir)
    @test occursin("linkageName: \"step_2\"", ir)
end

@testset "A use follows its entity to the new name" begin
    @test occursin(
        """
        define internal void @julia_fldmod1_3() {
          call void @report(ptr @jlkiln_variable_5)
          call void @report(ptr @jlkiln_variable_6)
          call void @julia_fldmod1_3()
        """,
        ir,
    )
    @test occursin("@jlkiln_variable_5 = private constant i8 1", ir)
    @test occursin("@jlkiln_variable_6 = private constant [12 x i8]", ir)
end

@testset "A very large function" begin
    large = "define void @f() {\n" * "  call void @f()\n"^1_000_000 * "}\n"
    @test canonical(large) == large
end
