"Writes down the kernels that have been launched, for `CompileKernels` to read."
module Capture

using ..Cuda: CudaJob, Serialization

"Whether `type` names something that the workload defined, which no image has."
function mentions_main(@nospecialize(type::Any))::Bool
    type isa UnionAll && return mentions_main(type.body)
    type isa Union && return mentions_main(type.a) || mentions_main(type.b)
    type isa Core.TypeofVararg && return isdefined(type, :T) && mentions_main(type.T)
    type isa DataType || return mentions_main(typeof(type))
    return Base.moduleroot(type.name.module) === Main || any(mentions_main, type.parameters)
end

"Each kernel is serialised by itself, since a later build may no longer have all of their types."
function write_kernels(file::String, jobs::Vector{CudaJob})
    kernels = Set{Vector{UInt8}}()
    for job in jobs
        mentions_main(job.source.specTypes) && continue
        bytes = IOBuffer()
        Serialization.serialize(bytes, (job.source.specTypes, job.config))
        push!(kernels, take!(bytes))
    end
    isempty(kernels) || Serialization.serialize(file, sort!(collect(kernels)))
end

end
