@"%~dp0julia.exe" @START@ -- "%~f0" %*
