# Makes a new cache of `JlkilnKernels`, which reads the request while it precompiles.
Base.compilecache(Base.identify_package("JlkilnKernels")) isa Tuple || exit(1)
