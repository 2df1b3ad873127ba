@if not exist "%~dp0julia.exe" (echo This download lacks its layers. Follow all of the steps on its site, or use jlkiln fetch.>&2 & exit /b 1)
@setlocal & set "JULIA_BINDIR=" & "%~dp0julia.exe" @START@ "%~f0" %*
