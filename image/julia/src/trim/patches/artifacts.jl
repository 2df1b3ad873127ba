# For `Artifacts` in a trimmed image, which has all of its artifacts beside it and can download
# none.

function _artifact_str(::Any, ::Any, name::Any, tail::Any, ::Any, hash::Any, ::Any, ::Val)
    folders = artifacts_dirs(bytes2hex(hash.bytes))
    found = findfirst(isdir, folders)
    found === nothing && error("the artifact " * name * " is not in this download")
    return jointail(folders[found], tail)
end
