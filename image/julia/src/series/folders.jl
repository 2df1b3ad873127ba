# A module that differs between Julia's series has a file in the folder of each series that changed
# it. A Julia takes the newest of those that is not newer than itself.

const SERIES_FOLDERS = String[]
for minor in Int(VERSION.minor):-1:10
    push!(SERIES_FOLDERS, "series/1." * string(minor))
end
