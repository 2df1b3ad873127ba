using Test
using Main: Jlkiln

Units = Jlkiln.load(:Units)

uuid(number) = string(Base.UUID(number))
file = joinpath(mktempdir(), "Manifest.toml")
entries = [
    "manifest_format = '2.0'",
    "[[deps.App]]\nuuid = '$(uuid(1))'\ndeps = ['Host', 'Trigger']",
    "[[deps.Host]]\nuuid = '$(uuid(2))'\nweakdeps = ['Trigger', 'Unused']",
    "extensions = { HostTrigger = 'Trigger', HostUnused = ['Trigger', 'Unused'] }",
    "[[deps.Trigger]]\nuuid = '$(uuid(3))'",
    "[[deps.Unused]]\nuuid = '$(uuid(4))'",
]
write(file, join(entries, '\n'))
units = Units.units(Units.Manifest(file), [Base.PkgId(Base.UUID(1), "App")])
loads = Dict(unit.id.name => sort([id.name for id in Units.loads(unit)]) for unit in units)
@test loads ==
    Dict(
        "App" => ["Host", "HostTrigger", "Trigger"],
        "Host" => [],
        "HostTrigger" => ["Host", "Trigger"],
        "Trigger" => [],
    )

Conditions = Jlkiln.load(:Conditions)
@test Conditions.obstacle_in("x\njlkiln-preload: it starts a thread\n") == "it starts a thread"
@test Conditions.obstacle_in("ERROR: LoadError: LoadError: no key\n") == "it failed with no key"
