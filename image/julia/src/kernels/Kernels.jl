"Makes a new cache of `JlkilnKernels`, which reads the same request while it precompiles."
module Kernels

using ..Protocol: REQUEST_FILE

struct Request
    packages::Vector{Base.PkgId}
    "What `CompileKernels` has written."
    tables::Vector{String}
end

function main(::Request)
    ENV["JLKILN_REQUEST"] = REQUEST_FILE[]
    Base.compilecache(Base.identify_package("JlkilnKernels")) isa Tuple || exit(1)
end

end
