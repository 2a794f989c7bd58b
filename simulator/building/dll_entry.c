/* What a C library would give a DLL. Windows calls it on loading, and a result of 0 would refuse that. */
int DllMainCRTStartup(void *module, unsigned long reason, void *reserved)
{
    (void)module, (void)reason, (void)reserved;
    return 1;
}
