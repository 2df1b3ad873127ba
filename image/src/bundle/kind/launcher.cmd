@setlocal & set "JULIA_BINDIR=" & "%~dp0julia.exe" @START@ "%~f0" %*
