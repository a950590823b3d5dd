"""gres.conf files for the node n1, each with its Gres setting and the verdict that it deserves.

The fast tests hold the checker to these verdicts, and the container tests hold slurmd to them.
"""

GPU = "/var/lib/gpu/gpu"
TWO = f"Name=gpu Type=a100 File={GPU}[0-1]"
A100 = f"Name=gpu Type=a100 File={GPU}0"
BANDWIDTH = "gpu:a100:2,bandwidth"

ACCEPTED = {
    "plain": (TWO, "gpu:a100:2"),
    "any letter case": (f"nAME=gpu TYPE=a100 file={GPU}[0-1]", "gpu:a100:2"),
    "name in capitals": (f"Name=GPU Type=a100 File={GPU}[0-1]", "gpu:a100:2"),
    "comments": (f"# top\n\n  {TWO} # Count=9", "gpu:a100:2"),
    "windows line ends": (f"# top\r\n{TWO}\r\n\r", "gpu:a100:2"),
    "continued line": (f"Name=gpu \\ # why\n Type=a100 File={GPU}[0-1]", "gpu:a100:2"),
    "quotes and spaces": (f'Name = gpu\tType= "a100" File ={GPU}[0-1]', "gpu:a100:2"),
    "list of files": (f"Name=gpu Type=a100 File={GPU}0,{GPU}1 Count=2", "gpu:a100:2"),
    "old names": (f"Name=gpu Type=a100 Files={GPU}[0-1] CPUs=0", "gpu:a100:2"),
    "lower count": (TWO, "gpu:a100:1"),
    "untyped entry": (TWO, "gpu:2"),
    "no count": (TWO, "gpu:a100"),
    "records add up": (f"{A100}\nName=gpu Type=a100 File={GPU}1", "gpu:a100:2"),
    "two types": (f"{A100}\nName=gpu Type=t4 File={GPU}1", "gpu:a100:1,gpu:t4:1"),
    "own and shared": (f"{A100}\nNodeName=n[1-3] Name=gpu Type=a100 File={GPU}1", "gpu:a100:2"),
    "another node": (f"NodeName=n1 {TWO}\nNodeName=n[2-4] {TWO}", "gpu:a100:2"),
    "detection off": (f"AutoDetect=nvml\nNodeName=n1 AutoDetect=off {TWO}", "gpu:a100:2"),
    "one MIG instance": (f"Name=gpu Type=1g.5gb MultipleFiles={GPU}[0-1]", "gpu:1g.5gb:1"),
    "suffix": (f"{TWO}\nName=bandwidth Count=4G Flags=CountOnly", f"{BANDWIDTH}:no_consume:4096M"),
    "shards": (f"{TWO}\nName=shard Count=8 File={GPU}[0-1]", "gpu:a100:2,shard:8"),
    "mps": (f"{TWO}\nName=mps Count=200", "gpu:a100:2,mps:200"),
    "links": (f"{A100} Links=-1,2\nName=gpu Type=a100 File={GPU}1 Links=2,-1", "gpu:a100:2"),
}

# The file, the setting, the line at fault, and words of the finding.
REJECTED = {
    "no name": (f"NodeName=n1 Type=a100 File={GPU}[0-1]", "gpu:a100:2", 1, "neither a Name"),
    "no file": ("Name=gpu Type=a100 Count=2", "gpu:a100:2", 1, "needs File"),
    "detection without a node": ("Name=gpu AutoDetect=nvml", "gpu:2", 1, "needs File"),
    "no record": ("# nothing", "gpu:a100:2", None, "has no record"),
    "too many": (TWO, "gpu:a100:3", 1, "declare 2"),
    "too many of a type": (f"{A100}\nName=gpu Type=t4 File={GPU}1", "gpu:t4:2", 2, "declare 1"),
    "other type": (TWO, "gpu:h100:2", 1, "type h100"),
    "count and files differ": (f"{TWO} Count=3", "gpu:a100:2", 1, "File makes it 2"),
    "bad count": (f"{TWO}\nName=bandwidth Count=4X", "gpu:a100:2", 2, "not a count"),
    "unknown key": (f"\n{TWO} Cout=2", "gpu:a100:2", 2, "Did you mean Count"),
    "stray word": (f"{TWO} fast", "gpu:a100:2", 1, "cannot parse 'fast'"),
    "name not first": (f"Type=a100 Name=gpu File={GPU}[0-1]", "gpu:a100:2", 1, "Move Name="),
    "node not first": (f"{TWO} NodeName=n1", "gpu:a100:2", 1, "Move NodeName="),
    "both kinds of file": (f"{TWO} MultipleFiles={GPU}[0-1]", "gpu:a100:1", 1, "exclude"),
    "one multiple file": (f"Name=gpu MultipleFiles={GPU}0", "gpu:1", 1, "only one file"),
    "open range": (f"Name=gpu File={GPU}[0-1", "gpu:2", 1, "File="),
    "device twice": (f"{TWO}\n{A100}", "gpu:a100:3", 2, "already declared"),
    "type on one only": (f"{A100}\nName=gpu File={GPU}1", "gpu:2", 2, "only one has a Type"),
    "record twice": (f"{TWO}\nName=bandwidth\nName=bandwidth", "gpu:2", 3, "already has a record"),
    "typed and untyped": (TWO, "gpu:a100:1,gpu:1", None, "others do not"),
    "flags exclude": (f"{TWO} Flags=no_gpu_env,amd_gpu_env", "gpu:a100:2", 1, "no_gpu_env"),
    "flags differ": (
        f"{A100} Flags=amd_gpu_env\nName=gpu Type=a100 File={GPU}1 Flags=opencl_env",
        *("gpu:a100:2", 2, "flags differ"),
    ),
    "two detectors": (
        f"NodeName=n1 AutoDetect=off {TWO}\nNodeName=n1 AutoDetect=nvml",
        *("gpu:a100:2", 2, "differs"),
    ),
    "shards of nothing": ("Name=shard Count=8", "shard:8", 1, "shares out GPUs"),
    "byte order mark": (f"\ufeff{TWO}", "gpu:a100:2", 1, "byte order mark"),
    "wildcard include": (f"{TWO}\nInclude *.conf", "gpu:a100:2", 2, "does not expand *"),
}
