using Test
using Main: Jlkiln

Runtime = Jlkiln.load(:JlkilnRuntime)
Staleness = Runtime.Staleness

if Sys.islinux()
    folder = realpath(mktempdir())
    for size in 60:140
        name = Runtime.name_in_process(folder, size)
        @test sizeof(name) == size && realpath(name) == folder
    end
end

released = Staleness.BuiltPackage(
    "Test",
    string(Base.PkgId(Test).uuid),
    "1.0.0",
    "a"^40,
    [],
    Dict(),
)
function difference(version, tree, folder)
    return Staleness.code_difference(released, Staleness.WantedPackage(version, tree, folder), "")
end
@test difference("1.0.0", "a"^40, "") == ""
@test occursin("the manifest has 2.0.0", difference("2.0.0", "b"^40, ""))
@test occursin("it is developed in", difference("", "", "/somewhere"))

# Julia has its own copy of some registry packages, such as Statistics. No user has chosen that one.
@test Staleness.find_differences([released], Staleness.environments_in_use("/image", false), "") ==
    []
