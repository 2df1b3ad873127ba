# Loads packages and does nothing else, to be timed. The arguments are each one's UUID and name.

for at in 1:2:length(ARGS)
    Base.require(Base.PkgId(Base.UUID(ARGS[at]), ARGS[at + 1]))
end
