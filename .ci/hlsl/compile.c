// compile.exe fxc|dxc FILE ENTRY [FILE ENTRY]...
// Compiles compute shaders with the options that wgpu gives Microsoft's compilers, and prints each one's time or errors.

#define COBJMACROS
#include <d3dcompiler.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

// The parts of DXC's interface that are needed. Its blobs begin as FXC's do.
typedef struct { const void *text; SIZE_T size; UINT encoding; } Source;
typedef struct Result {
    const struct {
        void *unknown[3];
        HRESULT (WINAPI *status)(struct Result *, HRESULT *);
        void *result;
        HRESULT (WINAPI *errors)(struct Result *, ID3DBlob **);
    } *methods;
} Result;
typedef struct Compiler {
    const struct {
        void *unknown[3];
        HRESULT (WINAPI *compile)(struct Compiler *, const Source *, LPCWSTR *, UINT32, void *, REFIID, Result **);
    } *methods;
} Compiler;
typedef HRESULT (WINAPI *CreateCompiler)(REFCLSID, REFIID, Compiler **);

static const GUID COMPILER_CLASS = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID COMPILER = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

static HRESULT fxc(Source source, const char *entry, ID3DBlob **errors) {
    pD3DCompile compile = (pD3DCompile)GetProcAddress(LoadLibraryA("d3dcompiler_47.dll"), "D3DCompile");
    ID3DBlob *code;
    if (!compile) return E_FAIL;
    return compile(source.text, source.size, NULL, NULL, NULL, entry, "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, errors);
}

static HRESULT dxc(Source source, const char *entry, ID3DBlob **errors) {
    CreateCompiler create = (CreateCompiler)GetProcAddress(LoadLibraryA("dxcompiler.dll"), "DxcCreateInstance");
    wchar_t name[256];
    LPCWSTR options[] = {L"-E", name, L"-T", L"cs_6_0", L"-HV", L"2018", L"-no-warnings", L"-Ges"};
    Compiler *compiler;
    Result *result;
    HRESULT status;
    mbstowcs(name, entry, ARRAYSIZE(name));
    if (!create || FAILED(create(&COMPILER_CLASS, &COMPILER, &compiler))) return E_FAIL;
    if (FAILED(compiler->methods->compile(compiler, &source, options, ARRAYSIZE(options), NULL, &RESULT, &result))) return E_FAIL;
    result->methods->status(result, &status);
    result->methods->errors(result, errors);
    return status;
}

int main(int count, char **arguments) {
    static char text[1 << 22];
    int failed = 0;
    for (int at = 2; at + 1 < count; at += 2) {
        FILE *file = fopen(arguments[at], "rb");
        if (!file) return 2;
        Source source = {text, fread(text, 1, sizeof text, file), CP_UTF8};
        fclose(file);
        ID3DBlob *errors = NULL;
        clock_t start = clock();
        if (SUCCEEDED((strcmp(arguments[1], "fxc") ? dxc : fxc)(source, arguments[at + 1], &errors))) {
            printf("compiled %s in %.2f s\n", arguments[at], (double)(clock() - start) / CLOCKS_PER_SEC);
            continue;
        }
        failed = 1;
        printf("FAILED %s\n", arguments[at]);
        if (errors) printf("%.*s\n", (int)ID3D10Blob_GetBufferSize(errors), (char *)ID3D10Blob_GetBufferPointer(errors));
    }
    return failed;
}
