# Installs jlkiln for this user, unless this release or a later one is there. get.sh is the same for Linux, and names the variables.
# Without JLKILN_BIN it goes in %LOCALAPPDATA%\jlkiln\bin, which is added to the user's PATH.
# It may run inside the user's own shell, so it throws and never exits.
& {
    $ErrorActionPreference = 'Stop'
    $ProgressPreference = 'SilentlyContinue'
    $version = if ($env:JLKILN_VERSION) { $env:JLKILN_VERSION } else { '0.2.0' }
    $releases = if ($env:JLKILN_RELEASES) { $env:JLKILN_RELEASES } else { 'https://github.com/jlkiln/jlkiln/releases/download' }
    $folder = if ($env:JLKILN_BIN) { $env:JLKILN_BIN } else { [IO.Path]::Combine($env:LOCALAPPDATA, 'jlkiln', 'bin') }
    $program = Join-Path $folder 'jlkiln.exe'
    $name = "jlkiln-$version-x86_64-pc-windows-msvc"

    function Get-Number([string] $Text) { [version] [regex]::Match($Text, '\d+\.\d+\.\d+').Value }

    function Get-ReleaseFile([string] $File) {
        try {
            Invoke-WebRequest -UseBasicParsing -Uri "$releases/v$version/$File" -OutFile $File
        } catch {
            throw "$File cannot be downloaded from $releases/v$version."
        }
        (Resolve-Path -LiteralPath $File).ProviderPath
    }

    function Install-Release {
        [Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor [Net.SecurityProtocolType]::Tls12
        $archive = Get-ReleaseFile "$name.tar.gz"
        $expected = $env:JLKILN_SHA256
        if (-not $expected) {
            $expected = "$(Get-Content -LiteralPath (Get-ReleaseFile "$name.sha256") | Where-Object { $_.Contains("$name.tar.gz") })"
        }
        # Get-FileHash is missing when PowerShell 5.1 inherits the module path of a later one.
        $digest = [Security.Cryptography.SHA256]::Create().ComputeHash([IO.File]::ReadAllBytes($archive))
        if ($expected -notmatch [BitConverter]::ToString($digest).Replace('-', '')) {
            throw "$name.tar.gz does not have the expected checksum, so it was not run."
        }
        tar -xzf "$name.tar.gz" "$name/jlkiln.exe"
        if ($LASTEXITCODE -ne 0) { throw "$name.tar.gz cannot be unpacked." }
        Move-Item -Force -LiteralPath (Join-Path $name 'jlkiln.exe') -Destination $program
        Write-Host "Installed jlkiln $version in $folder."
    }

    function Add-ToUserPath {
        $path = (Get-Item HKCU:\Environment).GetValue('Path', '', 'DoNotExpandEnvironmentNames')
        if ($folder -in $path.Split(';')) { return }
        Set-ItemProperty HKCU:\Environment -Name Path -Type ExpandString -Value "$folder;$path"
        # Changing any variable in this way makes Explorer read them all again.
        [Environment]::SetEnvironmentVariable('JLKILN_INSTALLING', [NullString]::Value, 'User')
    }

    if (-not (Test-Path -LiteralPath $program) -or (Get-Number (& $program --version)) -lt (Get-Number $version)) {
        $work = (New-Item -ItemType Directory -Force -Path (Join-Path $folder ".$([IO.Path]::GetRandomFileName())")).FullName
        # Git's tar would take the drive letter of a full path for a host.
        Push-Location -LiteralPath $work
        try { Install-Release } finally {
            Pop-Location
            Remove-Item -Recurse -Force -LiteralPath $work
        }
    }
    if (-not $env:JLKILN_BIN) { Add-ToUserPath }
    $env:PATH = $folder + [IO.Path]::PathSeparator + $env:PATH
}
