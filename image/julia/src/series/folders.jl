# A module that differs between Julia's series has a file in the folder of each series that changed
# it. A Julia takes the newest of those that is not newer than itself.

const SERIES_FOLDERS = ["series/1.$minor" for minor in VERSION.minor:-1:10]
