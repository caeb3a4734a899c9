-- The rows of a small fleet, as a Tidepool with schema 1 left them. Its sealing key is gone.

INSERT INTO fleet (id, acu_memory_bytes, acu_cpu, acu_network, acu_disk, first_uid, last_number) VALUES
('1nyjyjay7qeg', 536870912, 0.125, 33554432, 67108864, 2083520512, 55);

INSERT INTO tenants (seq, name, lower_name, quota_milli, created_ms) VALUES
(1, 'default', 'default', NULL, 1798281467879),
(4, 'acme', 'acme', 16000, 1798281468657);

INSERT INTO tokens (hash, tenant, role, created_ms) VALUES
('5d6c77521b096d68301b13bc146c809f03a6fa218394a62dd07672973d3ccbff', 1, 'operator', 1798281467879),
('b8d0b4a0f7573d795ab7803547c733a9a6f09e6ae2169f2b6e7622991ad77d74', 4, 'tenant', 1798281468657);

INSERT INTO clusters (id, seq, tenant, name, live_name, engine, engine_version, min_milli, max_milli, auto_pause_seconds, readers, synchronous, max_reader_lag_seconds, storage_limit, backup_interval_seconds, backups_kept, restored_from, deletion_protection, allow_disruptive_moves, database_name, username, password_hash, gateway_group, port, reader_port, writer, revision, password_revision, restart_revision, synchrony, lifecycle, created_ms, purge_after_ms) VALUES
('cl_k2a611a5ghg6vd', 6, 4, 'shop', 'shop', 'mariadb', '10.11', 500, 2000, NULL, 0, 0, 5, 34359738368, NULL, 7, NULL, 0, 1, 'app', 'app', '*A1FBC37AC23EFDA8E4C44613AA3CC792E4FC0D5C', 'default', 27664, NULL, 'in_anqzw720cdefvm', 1, 0, 0, '"off"', 'live', 1798281468832, NULL),
('cl_k5nb4s9fva5cxa', 13, 1, 'ledger', 'ledger', 'postgres', '15', 500, 1000, NULL, 1, 0, 5, 34359738368, NULL, 7, NULL, 0, 1, 'app', 'app', 'SCRAM-SHA-256$4096:zBf50c+QRQcJazSUgKxBBA==$Sy5ARmMqm2xxBhBfIA5Vgw2/Vsn6kN0K1sPlhbbZqAM=:BEaKuEvGrNER7kcQ+Qw20/fmvcgDdLj5TVbHQY0qS2Q=', 'default', 24878, 21268, 'in_7fe17zr8vvccgp', 5, 0, 0, '"off"', 'live', 1798281468900, NULL),
('cl_fb6qqqpgd7b8js', 20, 1, 'blog', NULL, 'mariadb', '10.11', 500, 1000, NULL, 0, 0, 5, 34359738368, NULL, 7, NULL, 0, 1, 'app', 'app', '*A1BBCC81220FCE445288AAFEA2CDE07DE0695142', 'default', 25410, NULL, 'in_r88s7pmke0ntq4', 2, 0, 0, '"off"', 'deleted', 1798281469006, 1798886277123);

INSERT INTO certificates (cluster, authority, authority_key, host, leaf, leaf_key) VALUES
('cl_k2a611a5ghg6vd', '-----BEGIN CERTIFICATE-----
MIIB0DCCAVagAwIBAgIUPsCcBqJqLkj2/yt0GtfZya+ell0wCgYIKoZIzj0EAwMw
JTEjMCEGA1UEAwwaVGlkZXBvb2wgY2xfazJhNjExYTVnaGc2dmQwIBcNNzUwMTAx
MDAwMDAwWhgPNDA5NjAxMDEwMDAwMDBaMCUxIzAhBgNVBAMMGlRpZGVwb29sIGNs
X2syYTYxMWE1Z2hnNnZkMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAEXWGFIarp930m
c/rPVmBLJg3rg5/NUoqnOJpLV3p1W/iyBSNSx74aVS9zE1ZVn5nnC0CRHTS+/JdO
JSHhehBPifwsfzYcvz5cogFVWiaCLdzWmAUK8ZklJiVnOB4e52SPo0UwQzAOBgNV
HQ8BAf8EBAMCAQYwHQYDVR0OBBYEFLyNzw7k1TdHWaibWvI/rw/vERSkMBIGA1Ud
EwEB/wQIMAYBAf8CAQAwCgYIKoZIzj0EAwMDaAAwZQIwOwzleT0A/TomzWQUazQW
y5gsyiN7XXqpAHETmtb6JUPZg4h+2KZjpEy2k16mRsCtAjEAj4BSP8gjOOREWw35
tImTGxd+l6AyKxUkZSyE2wskPeJK6Plpxs9nBlAHWwwO7fql
-----END CERTIFICATE-----
', '79dba5bbfb7abe44877e8a51f2e83a116bff41cfe7d2af904044eec8f2d88286b091496d88f992a61bf43f567744ac63dad428bdca77bae1095d31ddeb4db8caed853106d532f790f21fbe410447595b341c656cd790de69dda5cd8d023812f8fa7c65b376694ccc9bd70f9e04a4fec9af5f519d9f761a528f5c02644ff0ab8de4658272bfbf1a080f319417406981e07c32c0fb4e778bac2f25acc23fa81b06a33bb6a35c007dfec791cb768f15151ed1e7ef4bc605f565ccca0bf2eea97884f6ea1a018a2303e46cee83e7d5f04e584fd65eceb46052f7e0d2eed20a5cfcbf79d4895bbeab158962883f614d289a2ec6b6b36fd3da06fbecdf320d36cec4a6b17a6ab0fcbc8a27f831aa4f5e4aba2e6b17d14ae49e321174aed962bcc18402d63205327ad6633be8e6a6917d8e70cfd6caeaa52888287786497841c9742a559535d24281a89c6245a2fc718644', '127.0.0.1', '-----BEGIN CERTIFICATE-----
MIIB0jCCAVmgAwIBAgIUK8lU03jpRXFAVtIAZB+mgIuY3PgwCgYIKoZIzj0EAwMw
JTEjMCEGA1UEAwwaVGlkZXBvb2wgY2xfazJhNjExYTVnaGc2dmQwIBcNNzUwMTAx
MDAwMDAwWhgPNDA5NjAxMDEwMDAwMDBaMBQxEjAQBgNVBAMMCTEyNy4wLjAuMTB2
MBAGByqGSM49AgEGBSuBBAAiA2IABBxYMtHVqc2Rc7+1tT5iQmQwACVMyg791tFL
0p6plPJSRyG+ZlCZ04bnPZSd/+03RBIyuxCVLpztRF/oREtzImDzSnL7UCHdAGcN
1DTECg1NKX2SD1zRghCkyctG8kMCHKNZMFcwHwYDVR0jBBgwFoAUvI3PDuTVN0dZ
qJta8j+vD+8RFKQwDwYDVR0RBAgwBocEfwAAATAOBgNVHQ8BAf8EBAMCB4AwEwYD
VR0lBAwwCgYIKwYBBQUHAwEwCgYIKoZIzj0EAwMDZwAwZAIwNTed9kJxIOyh3QS0
VNe1mlHENEMSrBWCu6KOqPhUq2eDhT9WK62cyhP4P+jxCpe6AjB0w7H684uAVz++
4qTR8cMSa0GrZPCyhdnOFLX3ZmKAeO2EMgjbEuq4Zazb2tx1VRs=
-----END CERTIFICATE-----
', '45d4a06f9fe9af4e50703f90c32139f88c140c0ca5db90694661e5a1f9ebeea1233ebdcfa7792524d118f988a50a87ffe2a6f7f7e41f85200c2e8ac2f2a517c82c0c772df0f736fe9469da31b08ab87775c5919f70b47a8772be29e9e427a041556ddd9747e8af7e699f666a56caf65f0ab2adf6a6757ff3bf5f198bd717f6a41d75ec1902086ecf77d524bc84da9a8bc06570187b2628c5b5d45fa2c6d91bab85872679d0cf7e47d8589ae81fb941612c070a4207ea39ec20ae42fbd6956eb9956b5cc62f3e825223eea7ca80cc64f74dbe21843040e7400391d09cf9e84b1184486e2fdb732b3eecd03af267ca8f64974a4f55cdee856da0fea025abe2c2e494f18146f4f3db40aacd5a4f266b707e7053d91cdb043a29f5d3788ef19ffc9cb4c519de8ba0aa11986ea0a6f7e1f4e8f1510a21a4249587fcfb995429c5489bbe40cfc2346e2b19e7cdfd1d18dd'),
('cl_k5nb4s9fva5cxa', '-----BEGIN CERTIFICATE-----
MIIB0TCCAVagAwIBAgIUdwOI6e9nxsqcpSXFm1vGIMBL6u0wCgYIKoZIzj0EAwMw
JTEjMCEGA1UEAwwaVGlkZXBvb2wgY2xfazVuYjRzOWZ2YTVjeGEwIBcNNzUwMTAx
MDAwMDAwWhgPNDA5NjAxMDEwMDAwMDBaMCUxIzAhBgNVBAMMGlRpZGVwb29sIGNs
X2s1bmI0czlmdmE1Y3hhMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAET1+nUFqdYXEA
Oc3JqMlTg2HVcWpYJUMb2jRP32IcEwg6FgJeo3pm1jHg6z7j7W+Qi+x8v7TRZvkd
S+ALkhX+Xnu2HJQOK+wemFxjcH4uWMCDK560h21M76rWfGg9BWV4o0UwQzAOBgNV
HQ8BAf8EBAMCAQYwHQYDVR0OBBYEFKAzlicv431U+EwscCC0zbfeFk7kMBIGA1Ud
EwEB/wQIMAYBAf8CAQAwCgYIKoZIzj0EAwMDaQAwZgIxAKxvOPMY8akjN+JpO1iC
nX3JPJm38Fi8kK3GdRHIEh8UJPr9hkp8kvk3fQNUFClaJgIxAIUf8cz4nhubt6S/
Au2xZz+3i3m6P52xSma/qBQkKPCuKfGNZcZworT9hD+FY+lV/Q==
-----END CERTIFICATE-----
', '899a3b93b501c12b442a96674ee71a77205d29cbdaa3e6706078f058b63a7b5910c05fb8451aca2202fd095efb3df3526e3eb7925e540b73cb252c7e961dd18c7b1963c469c87e9ba728eee4b46b72a7d615472f6350553e9e7240e35904524aca0d2ca8d3289b4eab584a5df1d3d63f4eb26e8bfe3cc5f4b20ab6e508f90712298967c65d9cab66c35b921d301f8376921a35abe99efecb4d87c34577a0eab9500384fe6de4b5f893c7dc7ac0bdcde76a4067e4d5363600c4dc8b392059406e0734011ebfe90a2afaef94a2f30116180fe622a51c80c4ea3e13c73b4ba97c2fbbc00e60a6927d0d76e08d2ce42fbe72288352e5b24b6ee2fe02883c6b45b8452c262fc3bf5ed4c9c28b0375a517afa23941dd956d8a761da3a05bcbe9e95abd3eacfdbdde42730234d282530c9c247be34d5cb967669c5729514383ca39d88d1b56c1ea6d0fee75225aa598257f', '127.0.0.1', '-----BEGIN CERTIFICATE-----
MIIB0zCCAVmgAwIBAgIUCeFLg0KG7pLr7ypSxVK+1JYFyE4wCgYIKoZIzj0EAwMw
JTEjMCEGA1UEAwwaVGlkZXBvb2wgY2xfazVuYjRzOWZ2YTVjeGEwIBcNNzUwMTAx
MDAwMDAwWhgPNDA5NjAxMDEwMDAwMDBaMBQxEjAQBgNVBAMMCTEyNy4wLjAuMTB2
MBAGByqGSM49AgEGBSuBBAAiA2IABEqrY1yh7W2GymGhvjH8LA1aeclGznw4xPbL
I1jfGTf4jtmJrqvL3LiPnwq17bJhnzTXAcc8iFJxekS0WzKYFDU0z9X/oS+uY9Fa
GQqYu0yIjOcDie00s766F8zHFB0cnaNZMFcwHwYDVR0jBBgwFoAUoDOWJy/jfVT4
TCxwILTNt94WTuQwDwYDVR0RBAgwBocEfwAAATAOBgNVHQ8BAf8EBAMCB4AwEwYD
VR0lBAwwCgYIKwYBBQUHAwEwCgYIKoZIzj0EAwMDaAAwZQIxALbjqID7RC5Mw3eB
tYbwRHHKYjVEjOEfFgFDn+tJnyD7cz6+8C4nSVUqCGjL7Z2NswIwJQkRLJXLlmii
xJPe+hWHltgJ0DS6M4WPn6npAjofZEzhT95wZwN2xdTFCW8empnh
-----END CERTIFICATE-----
', '5b6a414894c79b510015e836b8edee9bb89cdd954b849c1934e03eee5edc48688cee72420bd5875cda42abae51e1fec358622224c0aefd0a0cdd39e42ec93aa2ad13138d1071dae1e4eb59250ce8ee41e03898a0d0891028d9a106c3d67c9a547669cca8a2810ae0ada584b920289b606feb7e5d36a545b2c8eb80da826b46b00cdc08a79c292eead18d12ddcd1277ad0ca75725c35613f36f0907b17f0a8e56f2dbf72f2aec1277ae3d3b6a343519258a0b7ab9032fa884ee2bd393398c84c69ab5f8443410e6ece9b2d358d2ad4181b560988dce24bae253b2756db1c16e48f514168813843e07f75be6d515f4b2c742e37b8a2c0a25760e9daf5f56b9960aacc0b74a8acf148f5ed904a0c1b0125b4227787b628a127c5dc55c6d7feb7e64c7f2dbd91fae7e25f540f7045d105b38b0e2560a1dd5b8719a23bc875685ec3dd29adadcc016f819e882ebe1c640'),
('cl_fb6qqqpgd7b8js', '-----BEGIN CERTIFICATE-----
MIIB0DCCAVagAwIBAgIUHxkHIzjreHnT9hR+II2r3l0i7rQwCgYIKoZIzj0EAwMw
JTEjMCEGA1UEAwwaVGlkZXBvb2wgY2xfZmI2cXFxcGdkN2I4anMwIBcNNzUwMTAx
MDAwMDAwWhgPNDA5NjAxMDEwMDAwMDBaMCUxIzAhBgNVBAMMGlRpZGVwb29sIGNs
X2ZiNnFxcXBnZDdiOGpzMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAENrwgz+BXWy8T
ZSjektsFGcexSm2Gyw1aTbFWuSi7rHo3N4fNuJcWLK/wvk7PxtTF9rtxd9hUDIcN
BnrT/hQhEE0HdKPxo7DqbW1Da6tWhN/odwZJ0zEamTg2rjC6gOhjo0UwQzAOBgNV
HQ8BAf8EBAMCAQYwHQYDVR0OBBYEFO2G3tFTBAf2ojAwsNXyUUgk71BtMBIGA1Ud
EwEB/wQIMAYBAf8CAQAwCgYIKoZIzj0EAwMDaAAwZQIwW3SPV38cEI4xEWZDGUui
Qkq11Mi9A2nRHzucAPiP0CsUO3f5idTqqK2R4qeZE+0CAjEA+kZu5+6QMczb7gsS
6dbhiLYWZxDR4qsPmtN5jmApjF1zgDU6bWbNe8TstLjExo40
-----END CERTIFICATE-----
', 'b703756167fd0365a084601a9f099cf1b0a863387c11e63d181fad6f2c8a2d29d05355740072f1a2eef42a902aadab9fe73076c2a2a427dabc58d1a06c1dc87fbe0cd80c30f468ca2b286c8e67cd5f0976915e9f3e67dca725206eb1e4839865e19159f5167d2d7c181065bcafc5fb5d8debc0713864e53cfe176700894ec6e7a3bd1ecf988d32b21bb026f405669010b95d18d2b9134ea0766ae9c0835abafc21ca0906ed2a450fc534db227cb68526b895684d293a651c2fabde0870603379e7b717b8e99b4016b0d64e2e4980837fb9886be338a8aedd843b4763af7b2119ae114e043ec9c4e14707d9dfe4c7c4a58a5f45ca870e849fec5b5bb07292433db7c668e7a626e0aa5e02d6956cacfc3693cc203f0725ffc7b3839aa62ed5140cbfee80a2ec5b3b1d2cf7ed01ed1b62f6ab1dc22df15d17403bb8bec05c3486a952f144e9db53168b2932a3b9088d', '127.0.0.1', '-----BEGIN CERTIFICATE-----
MIIB0jCCAVmgAwIBAgIUMST9jPE6w6SXcb0NKXpOIYL3j68wCgYIKoZIzj0EAwMw
JTEjMCEGA1UEAwwaVGlkZXBvb2wgY2xfZmI2cXFxcGdkN2I4anMwIBcNNzUwMTAx
MDAwMDAwWhgPNDA5NjAxMDEwMDAwMDBaMBQxEjAQBgNVBAMMCTEyNy4wLjAuMTB2
MBAGByqGSM49AgEGBSuBBAAiA2IABKxy/3vLRtKQ7nWCVy02zSb6v4i17MAMuOtw
KCUQRhP4v472um7q9KayvNS9P13/m9UKpQvDchs0FKJw+1HxAwm9fma1+zCNPfiS
nNdkhbS/xScawPrzllwTChGyiEwm/6NZMFcwHwYDVR0jBBgwFoAU7Ybe0VMEB/ai
MDCw1fJRSCTvUG0wDwYDVR0RBAgwBocEfwAAATAOBgNVHQ8BAf8EBAMCB4AwEwYD
VR0lBAwwCgYIKwYBBQUHAwEwCgYIKoZIzj0EAwMDZwAwZAIwBVg/oOuy7db5fzm/
ACxkUb4LJjMWDfMLjlu1hxKGwsASjgn9Kl8Qplem6sqaIJ3bAjAU95NpwK24U7+e
ylMoUGaoz526kQhJ0kq8W5Uc5Tl6Ddcc+szu23In9D5YRVeysbE=
-----END CERTIFICATE-----
', '76ac2ec4fc994b031438305c6217f1028a7b0b3450da95dfb7faab00622f94d471ae433801034a3bd9825b8e57c86a9892246aa5b6eacb42de0e6e2decdb0368b441ebd029d9d53c41cfb062c5abc098eff5e89b4b7fc5158ea03152db7493caab311c42de8039361103c73adf1f282ce8569870ff10f05c1bb764f492adca94b70552e46a2b67ac90c680df877a2ee035f473a3f45b42e4d5a5a74163a0e11849d664efce349862a9b7e1492a51bd9191c201e769a461dd6970a1eea03a08121d77e14c02a2aea5b82d19730f7bad04caa493944fc1d70130210404e96c31a5f6a80a415c0d3b5f3f18f780ace5deb100ee2d7de44ae04d80cb9d25baf0f6232d6f5173cb2fe8476d954627cf167a15e394793bbf3cc38ae2874f1bae6f0f0b017e2448eae5c1cf1ed86fcddfa86ff29a2838bb77c14b027dff11dddc33eaafe0fe265b9f0ebe727381cb6f29cc');

INSERT INTO idempotency_keys (tenant, key_hash, request_hash, sealed_answer, created_ms) VALUES
(1, '8bee300b756f6aba6c195f4d13ddd64e6a9292438d232feaed7cbe190fdaede9', 'c4dff17fc89097ac9032746f484d88f91edc508fbcbbf53ba447138398cb43c9', 'ae8131b631b4f3b11e7edc457e300d8f9e06750c5c4a67b995b327a80a076bb38a0248efa321715edb16ad531e7074c279a7b0a19e917daba64b2864faea51a67fecb3cca4bf4b2ce78c4e748e3692e6f35d962d28fd5b552f230e93565e602d9f19199ee06c00d80c0a1ca56b731efd0ab8b9b0611f21ddf2b10e85d523ce2245fc37e6e95ef75d1e0f5662ba21cffc001e3d6ccaac3787a941c8b8aac138a248d01985df66671cd56e983ef797a9f073', 1798281468658),
(4, '27362df5454b914f3dd95cbea83d0f9b79df38244b586648709b88056bde9bdc', '8bce68cf0c963dc0fc6f6f646d0b99b0429d7fced3ae909eac8c41d1d25bce87', '9b9a0bf61917dd27751aef95a3b062411bd29fedc239a9499d8f0bcb5127aa44c3630f0e4a26e3594f85d5106dacd1df65266a23ed15fdc457e1dbc31813e25d50bd2c8ba14a28908926c38b4d2be1d66db9902950dd01ebdaa92503f68c023e6f3d1020c07b3b2277185343b776b421eb15f004142f02609810b1e4c4ad72d8ded60d584f7c249910d0e42cc541bec628ef7ab75a5366d45f60175d065deba71be2b32277ea6005f77211ad1cc784b8035bf9eecce04ea135106fa6c5269235e88f81f2da7beda8de0f7f3de1785fab8c08b306ccc30efa5fd55a641699167ee5041c990bfe91bd7f330742b002226fd4dbe5b9678b19d193ee3c9b518e6e8569546f56c96e4870821ef4586f9e20440c09f4db1af5c7b4f7ad1f81713f862cb4fbb1997a52313410900c13a83c048a87509c62a526ed78cbf96515d785db382faa00b14d781cf961893af5e69624c4296c5d16d06fdf1fafefec25135c8d59be5be7e3260f621316ceaada8899fde5e7957b35cf86a622791761724d5cfce2ba3f5eb614a476dc8d74c4b519ce7d6d7f104bb589f1bd4b4c7bd34aba8fa03ca41765541cc6f75ae144dabb90e004606ebc8e8cdc5d735b7d5bda64db598e4e020cfa986dea1a2e8fb8353321750a4fa55b1852d1bc40ad80038d1baa1c7180407a0338268a4c9849f55faf24b8b8d715cf3f75f49f9643618c23a1e8323c6133ab5eff360ac1b20bb4ac500a5d48f7c7f46d35d00fa83d251abe1967ab7c40780d2fdac40704918b2dabf6f1cd5b935410578db258839d204b2dce8ed512e5538bd83885e04ab550dcfb2205a025573bdcd5beb00e61e1593a22da16b1748443a3218d44b956b51797212c243f3b195be250bd3b900c4b5c9bbaec8edab1f0e260530b59042851abf4167821c9bd399ef71d8b244e9b97fa9933302d1b23f71a3027a1e1b53cf8a3f8c1b3fe50931a3ffbd54e1ab172fd972bcd2dda4bc38d5fb2a8d10fae867e162dabbfd87274086b90ca6a780005c2805b4e814212dce0c5eff36280d50e4d33cb4520367c56d5c43bdd6ac209d66af68f01733ad5eaf83b27f79d9fd670ad154b4744e29a5832818626e80f6013a9c30985f7ba972d8b58a91a87f82040ed31a76beaa1c535492b1c01e7f900fcd8495a898df5f9055a17223eb9771a7dde7d1c2b614407ad6e98a7cf85439732b33d351b0aeaa743b16538b48c55e9e16e6fde14356dce0c0b81dd6c99e779b9c78fed38343ad2889e7d83c4c9c71ed2c2fe2f5d1435cca01355c3c57b3533884b10ca9d73f2adeced6cae255a0ad8c87298d253ce04016e6bb50855e7571c21b9020cd39b0fa035ef9db352a6d5db8c5299890f5bbd3c70e73b7ef1d7bd121252e920d96f14714552b344edb1d7f3b5138da1fb27d01d143fb07585cfa024123e44dba70c0069a3a750bf5c3288d0319f1c4671b9f9c9ce4dff35890300fad8c38ca6e9ed74e028d166081366b39d6bf6ebd1002835d7b7fc9c7ae6058be498595ebe99a2af6b32217c2d68489c983babfb68386bd40c3cc6dadf5cc0bdd9b1c2007547fbd9d70c9760f1f8f74efb7449147c1d00712d71764649d40382e8b50143b4237760a458cf540e628825d53fe895e8087d1e19a0875078687f7c888b6be6c0b167d2b2880e219af9921030003ea06b5f71e0209e7ee30af61d258706f2d2a0336fa6b84546d2c89b5e8ea453414427d8cd1aa5a8eeff632efcaa1376b64d1d7ccbf5bc33cd196c5a029d41d33021388917d861204acb4f7a96ca840c20025bb916d78c5d63c1a146f5dd386611acf252cee4da23bb04ec48fcf119988aeb491b53b4ae8b7a5cca101745cae46a19af6f716b09df6a441f39cf2163da5d602705674e95661fece71c244044fe8fe8640e75a0d5d92638c63e661c238c86cd38ff67a69f83a7f150baddb14482baa6b429d4712e1af53d7b7890e05ec809494fa49e8665d58d449ca1f11e0c0b4d0601397f246dd1b23259600d34031e2efcbcc6d22a6eddcb286fd878b4aa3b0b14049f824151e312e4d65c2b5e62d377202f4211746dde643eeb342091cc7590b68d08519fe1cbf067bf3db699b0c64fd2e4def542fa3a815f2d27015ac02c5c3bb2809b5f388ba3f218d1198eefb04fca04274ceaf5a2249a603288809968654f54df345593002d0128b6fa30ba6c72a50889c2aa0b595791ff56f1028b698fa1c66613e3d2d5c8391f3d5ad75a8690e4c48331847e8fdc20c5dd565d2287ab17080eae1c2ae70dbfae63940cd7b403b27cd97cf9e937ca4a850fb26ee745d35f84c60fd36c2ffca061465d7273f0d72227c06f64e319e3304fc96078767dac4772e188a84165bd9d7911e5aa94d74aa28cde991e3f25340809042ee1827001b0d22bdb4b006a1f89c6d35991cb829a58cf725d1b1f6b56c96e21f0fe00a47de0e39e3ffbb81fb07c617a7c18a9d9ad4aa218212d27fbac2e19c973d67e44e6', 1798281468853),
(1, 'ebaa6f8777fde4b75bf9312d14fadb74d862d574b037156399aa1888b8efdf9a', '4de549de738c1fce89d7177bfa3007a84f5da5c1b47bf1dd6c8eeafcbd3847c1', '6b0c6c67af8a164dbc890416e11d984796d5bc9a59a66b3c33517ec6864988d5bf4fba15aae4685a9c6be1dad3e5bad9c21825d003b1d052e0acef6ee6fa0fe04b24311566834d287379be7ab58f56c809f759880d69ceb17e0e77db6a24475df393e034a3239a20fb1a0e1dd75294f22fc7c98c3646659f35296e54fa2a6b9b3e6ca8c576a17852b96f9eb25951745888547546df5fe9f7db9ef67da07f06521e03601bd36d3beb79951457767063ae15e20a018860ccb9d7474c2dad803cfa269534297e7b329f0438ea6226b7cfb00dad523aa4f512637ed3989b1e12bb874e97bcaa90c0aeab51adc05230892ee37ed68b03c15a8473d3f9d711c4a0d172c8cea6c95fe1e592b15fdc3e447fadb65ca7b7deb563df0d834a0d32e33e3fe3bf82581bd71a4c369b1e53e348c14931f414f28bb042309445f4f78bfdaccb1fc7bc87256c3d1eadd2011adfb6e40b8ebdbd0a2482b1964c86462ad796ab3973773e35843214fdcb3b32f90fc7c6f99ee97adb10691328b6f00b9954fe055437f81aee9563eff49b712680c702815b98668fbf4573c1f60663cf442808fbcbe9a343098feedf0fa7d46f0bc76600e5c04d8225c403fb54fbf85e1fcf6ddaf3fbbc2ad1df5325c28c39b7bbc981547dbc139106c5d05ac902f3339088e6d91839fc524fd6b012d6647ef1dd81ab1e0346b53e104f04288cc7fe400aa6063f697b27138849db6aa2997356e5ae9b25fac18473ec43f8ef9a28dbb80eb7d2911e8c72456daa280e315adc39b7ff738b94c71eb893d7a09bfb2765d063cffbb16556c9ca0fe3a6600ecbe6663b1f5c8936253cf0423a1aae6595acbe934d4904990886712555bbe6327a32bb5aa862b1dc830333c93753f70eed1f2bcc0a07d83a73bd9951808b3070a1cee48dbb8430b76b79971313d172fdbb4afc84255060321eff248db1edfe64ad812d145a158f69de46c9fdddd7463cb50596b9ed373e3017b6a035a17534e984b4ae7214df862b2acaf784b4a759165f85bc9022c69845d87efe744b2c6031814782c310d906335110d6b756ffa15ea2712e416d1339be5715b2241169d189458b3c2aed88f290ad97ce621c70e32c678a86889b1de05c321f938035d3efd60e55c9e8b679eab3733e1c3e2bdb994fe68041ce6cc1685e1860f96117296694e9382855b5c93ed8e7989bc65b65536ce2baac99dd7a4edf268a9d92521e05c8806cd3a672895a69ee60a0f258be976291a1c8dbdc8fd8664ce69f4e37b12f531d116c308d778256519df011e6d31c8cbe6aaf79c3cef965b2a54f9a5d8b93a185af0ef9c3f59c482c951ca32391f8f3b8f0b597985488d685128d75cd004cb5d8833f645d723d205999c5960994787ae9c74f75a3b85b6ade5af9f92d357ecf9adaf7549c09ad3ae88d06d6c1221e7c6f8b3c4857a9ebba17db10275fb7f6b84085494653a69c3f5597b7caae27554fac0b5ad034f9c5daee21fb1a25e8bae6d604e040411591b752b55cad0a529b8d3720dee24f2d767eabedcef0ee529f9afc41a4600d568ab1cbc0436d940086de8163cad76a94ca82d01180948b4e72fbc9f9e99a0b75304a7d7ea2849267c32edac4a1d6feb103c7dc04245b9b5c3bde6fb1eabdb185507d613ea8374fa5266c401a5ba1bf86e5aba5936f6b6d2b75a99864a10570edf98ceee9c4cca0977707c7c3eac4d2cd0966f673874291ef6fb67dda373d7c1c85e6cc165c8e2a653cb618b78fca88c22ff37fc9f7e2e2db52790b8d88f32a078f9b5c8627a6086381e005bc07fff74a771e9cb13dd04ab73a2f53f9c07df381c0589830c7d7f14a4874eb73bde2dc66f021dfdf710af60c341c10f4c9c35e86e4af73a89b7fdd4d3316b2fceae1beb08bab5ffe8f97360c52d071fbd6f9c97837c804383087138bd6ae3bcd2c997b919ed4207c7cde22a4c715f97952c178d8f7c5d52039314edf890599dff80bb5b539c49a32340276b04836f7c5c693e33e030da2a68c183048d4196f9f40f5733c7075dc8833279ed001a38d770293592b69536d2175eefd2c58b7d213455c5c49309680439c252526cf0156c34d699740166e1b9c02d4e0346e9a42140b6f83bec0fa7ea2ed5faf693c25378fd1e03a1b8584ff7acb115016e9c20ba9342014d27aa57385af338d3dc7d9fc460779c48fd85d2f657fda56063806451a9cab89678329d49a0cc18f2981c7e47c92bcc0acf5895a9cc6c5751d3769cdd6fd33bca1bfde87ff03f6b52d2eec65251ecb6ce2cf81ba6333f24f54891db7d98b05452fffb7a301cf1522c8cd10bb78f4a33e85c853e937ec44e214bf289e9e58f0cd1c2061df805cf759e616f52e46f62f00fd43959e1b5989b3158ecdb62a92d0d1421e6f68a6154038e227687edc4633863ea35700fc26960799ab5823ac0911f6a9e8708e93d4f6e8882b6ed954428c20ac5b7fd78caf58c300ee6e4ced43f930682bce07e8e86666dde2020ce411513b25fbbc1c11788284f75ac6e92b96664c2d537e00e7f09a9414d3495b3537bd8363b1801eb7fb13219b50c70ebd3a8ed98faea4f87ccb8bd4dacf2e3602831325ce1fb5882fa8b1b7f7824f6f56fdc19319823218a9752272c66818f91416131e3674b75124062f256a16ecc5a69644677d682e7d5f626dfa82e991f4d8977d691790431d17d48b382d7942786815392b1b83a2e203c3eb726459e97a5a7bbfeae40d9d7f7f57636c8043b2770870835758a28185e95a46a255bb79d71b20c50475ae580ea191d0ddbbfc903126f85d8dc2098e8a0be38c5448e1454bdb448271eda24b53ea9afe06b366026f44acff251f4d44e565b954974215e7fa4b2a0f7c929317bc29bfeafb926cd689f81e695bd4d70174d4a75c34d5912d4a5c7c915a7542ee0c470c771355cf68df7c38ea8a32e0ad9c939c5f87a471e5d101469de7aba88dc2cf4fc9afa037e63e5303b22bcd039374725e16805fb1e58188ae00279e165ce7161f70374b25274289bd18837f8aba2c770ce79a6c066207861fb836d98db2910f7108ecf655b33bf0e1d2deba58f4aa1c2f79137380bacb0f82d83399cb926c1fc99cbbe2dccfbfdbdffe3e77122bc152916dd8af10cabb6c80d44b4897911c75c09f33cfa25734bf5041899c70b155e136803baac78d3337f00c6cdbd905b4683c241516e78d6f01e584fa14521aaa2ee2690ca5b8c33217d963a13d3973782f6d591b368d857e16231874b8315eff712a576e0d22621c', 1798281468933),
(1, 'ae88200cc92c77a7e9b252a4be3f00e3ff2ff548846852b8a38b005dc4c5c63b', '9a7af4e2a16ad99d0bef19b99d69c5fbc3d209eea1130659d6c1b86555bc6c0d', '4067989ff3309139200cc2a7868a11e713e814a303ae61d72306233792c7bc0daa16a2eee759b90638c3f1ca6798be83c70c9dcb69508bc801f75fdaf9bd3bfd51f593c820d7f401f133ad483806b35a93c41eb901d107118137ae9a197d1b665ab8edeacf9708e19f9f93b2dee87ea8db8efe960a964a351c480f4a2437ee8182d1935e28b7a5779dae0dfdefb72155c288c4fdcb29b2828122ac87d65df8f41519a7e9be1389903ca25d99e95b9abc0d11d906918a1c48b290b9265ee0143f79fb9cff9b6d0f2bb80dd54711f421ca7c43aa7f0792fd9f7b35eefe629c181c6303464fa5b2bf3aed27f50429f6422563f71512d8b51307f56c7aa14daab7f6ab5e7511c6f783b0f6c3d82533d7213a85dc7652da45a44e5c64f3c58f6563b734ba189b784686983b770c6d52132921e0aa13d2fa37fe99db227762fc0643048fc72500b48af9f6c62e77dd1e18c6b308f2a055c26d12df133efdeb38c28ed90e84d9ed9e1b97674a36b1713f33887797693e4e5bea69afe7726becbe32171bbad2571b99172e008e1ed21e1030cec2383b5d03b6ecef27c4efeed655d91fc99cea6f1dcd13d37be99bb8dd861c39476c9fe8ebc2d5484c5809005855110dac4ab2c7aeb2a329df56b0ab065b2a1753e6cb753293054f6dc5c02cc6efe4888656a4a9bafdaa4b29e4867af81c710df52f1fe6852d91519c0054f66e887d370e508b34a16222904f5a4478749001a239f7f906c88a2a362532d1e9cf091a0345025503b87900670c441e80417201383837ed2ddce679e2e531cee08fabc6bdc5735451f1f6f5054d534c9e16dd19588e4588c0de1e795e3dae6eb4db8a0476c0cf44c4337e22f73d762677b002431f6d5cf734acf0e27b50fab9b5c6dd0569f9e581a5ec3288c333cc78faf210a30c32d14e6a6395c127663b3a486d2039042eb9b13a1ee0fd89d1914eab2aeb7db43fc1c829c1491a1691e49b1c86af1ea271ebe214b2312f5153b7e24c4f5c3e1c5a1c1a69b7120585639bbf80042fe293f34fccd1e5be8b7af67f1f895bda9a8080e4da4b38a5350b3d9e2a71e578c363dafd9ae2d714761205407e645b057c566df231761b7106d4f579a689c412231e406688f9cbdf9d56fd8449a631764b442b57ec810c4809b13d89919ad8c2a9f318a6d190a0f700c2e32297f41933616586ae0b7dea50543e1e69da83a9dc2b3a6f5c2f03cbebebbbf6ec9dee3f882b6795cab44b256613b9e58235b1528260bb1e732ecd61d7124992dd1a35f6c2062c2ca61df86c1ec37e970572e25de18a1ad739c18d01ff6958f3047ec051ef2b8cf133af987e35b87472be21c9794f72bbc6316b68f2373f8b528d1ff6c09874d93182b848eeb2894b3aeb8702e8fc43c721e984d61bca1b8b3b0a73124661c9341210700b6499508013c0fa670ced75114abf7ed4535c5dfbee09e51f6771ac71ee5df23d6540f612f114f063a01e129886e66918d23c991d3e919b052e78f1eb887607420252ab87821f877a5e6a6c53491d785edfd8cff4d67266e980cd86ab92f4f77dc66b6247ff525f9cc4c9993a303fc462bfdd2fd895d85e7622fce6c6ce2f089862bd29d545a3a8e2338e1d594227a0c09f5bcce2d03e2fceeeba6acf7e1f45c4b13bc675f7cb88d52ccb83e9608f143ded8ef6185f4778bb8ff60b1de23d0157512bae9dc1289668b013ec723227ae36d5fdb5bf86d2d58135742a78fecdc9f71e0bc4eb8c5abd8257ca637d4d55bee7bae9f14c2fb3b5bd00dbaa6764ac8aecf4ebf2abed50e5999907127c7095d3a904892abfdbb82d56c11cbb84b7279d89658a77fae3d0592986234c63bb87b64df4bf13d353f1ebf1b675ebb1f5801543edbd466617e7c79aecb0508745d3951c62c6679e1e2eb650dbfb227e702eb19e956c6a08496f2cd281a44170e7cade6e25c4b0c7486ec5998f3cdcc05b6de832ec4ae841c15d95f9d70199c2b3c54680cc04c7f8543acbbaf096dd2ff2dd37b6899c378d53af32683c88f543f5c4fe2441faf37095f6b9463905d7da160595708a9a6476f90858a2f3451bb7fb2f8e3b2e5812d769a0ff2b73bc66244a9731e1dd8c2cde63f951a0dbb88e66d7bad15cb5eb7f580e0a877dd823086368e135e05c56ef68be4bb3ae97510b6ab365d8c57743f6cf014464fdb49241d9df76ef1b351673252841b3b0cfd4b0f3892b9535bc8a82d7bfa49b7c366af1edd36c0b5a7fd6342e9205ca05ef73f9d957aa67e2fa7fedf98137ecc88dfba69d309cfa98378a3300a8d832b49a648a3e2a1709edd50d67e6d091490e9fbe563b5d393b3610fad3b1a8974bb3c3607c286433498afba1ba149f46deb8865db77c013ce451c46e8f7c073a9d96ac47e0187b37b1b436e72644e8cb868474272b5406fc5df91120f061ab72c4683aa0c5195f9a095c2d38c70bcd692d0b2203bafbc4a597fc23e2486c6cb78d08f21728477562ca924902c185e9', 1798281469035);

INSERT INTO hosts (id, facts, schedule, journal_id, journal_seq, metered_ms) VALUES
('host-2', '{"address":"127.0.0.1:46449","size":4,"network":1258291200,"disk":2147483648,"driver":"process","storage_domain":"local","failure_domain":"host-2","engines":[{"engine":"mariadb","version":"10.11.19"},{"engine":"postgres","version":"15.18"}],"unenforced":null,"move_bandwidth":629145600,"hypervisor":null}', 'cordoned', 'c9wq7tznkncjmg5y', 6, 1798281481282),
('host-1', '{"address":"127.0.0.1:34977","size":4,"network":1258291200,"disk":2147483648,"driver":"process","storage_domain":"local","failure_domain":"host-1","engines":[{"engine":"mariadb","version":"10.11.19"},{"engine":"postgres","version":"15.18"}],"unenforced":null,"move_bandwidth":629145600,"hypervisor":null}', 'open', 'nme59mgqj8ka7j2h', 8, 1798281481292);

INSERT INTO gateways (gateway_group, switchboard) VALUES
('default', '{"address":"127.0.0.1:39437","for_guests":null}');

INSERT INTO instances (id, seq, cluster, tier, lifecycle, lost, purge_after_ms, user_slot, storage_domain, host, epoch, has_data, host_reason, host_decision) VALUES
('in_anqzw720cdefvm', 7, 'cl_k2a611a5ghg6vd', 1, 'live', 0, NULL, 7, 'local', 'host-1', 1, 1, 'host-1 was the least likely to fill with it, of 2 hosts, and then has 0.5 of 4 ACU reserved (12%).', '{"policy":"tidepool","instances":null,"destinations":{"considered":2,"filtered":[],"ranked":[{"id":"host-1","meets":["apart from its cluster''s other hosts","apart from its cluster''s other failure domains","no recent failure"],"preference":7,"rank":-0.014687500498257577},{"id":"host-2","meets":["apart from its cluster''s other hosts","apart from its cluster''s other failure domains","no recent failure"],"preference":7,"rank":-0.014687500498257577}]}}'),
('in_n0v2v26z6tn5m2', 14, 'cl_k5nb4s9fva5cxa', 1, 'live', 0, NULL, 14, 'local', 'host-2', 1, 1, 'host-2 was the least likely to fill with it, of 2 hosts, and then has 0.5 of 4 ACU reserved (12%).', '{"policy":"tidepool","instances":null,"destinations":{"considered":2,"filtered":[],"ranked":[{"id":"host-2","meets":["apart from its cluster''s other hosts","apart from its cluster''s other failure domains","no recent failure"],"preference":7,"rank":-0.014687500498257577},{"id":"host-1","meets":["apart from its cluster''s other hosts","apart from its cluster''s other failure domains","no recent failure"],"preference":7,"rank":-0.04406250149477273}]}}'),
('in_7fe17zr8vvccgp', 17, 'cl_k5nb4s9fva5cxa', 1, 'live', 0, NULL, 17, 'local', 'host-1', 1, 1, 'host-1 was the least likely to fill with it, of 2 hosts, and then has 1.5 of 4 ACU reserved (38%).', '{"policy":"tidepool","instances":null,"destinations":{"considered":2,"filtered":[],"ranked":[{"id":"host-1","meets":["apart from its cluster''s other hosts","apart from its cluster''s other failure domains","no recent failure"],"preference":7,"rank":-0.07343750325962901},{"id":"host-2","meets":["no recent failure"],"preference":1,"rank":-0.04406250149477273}]}}'),
('in_r88s7pmke0ntq4', 21, 'cl_fb6qqqpgd7b8js', 1, 'live', 0, NULL, 21, 'local', NULL, 2, 1, 'It moved here from host-1. An operator asked for it. host-2 was the only host that could take it, and then has 1.5 of 4 ACU reserved (38%).', '{"policy":"tidepool","instances":null,"destinations":{"considered":2,"filtered":[{"rule":"same_host","meaning":"the instance is there already","count":1,"examples":["host-1"]}],"ranked":[{"id":"host-2","meets":["apart from its cluster''s other hosts","apart from its cluster''s other failure domains","no recent failure"],"preference":7,"rank":-0.0728125031804666}]}}');

INSERT INTO placements (instance, host, intent, generation, start_milli, since_ms) VALUES
('in_anqzw720cdefvm', 'host-1', 'run', 11, 500, 1798281468889),
('in_n0v2v26z6tn5m2', 'host-2', 'run', 24, 500, 1798281469038),
('in_7fe17zr8vvccgp', 'host-1', 'run', 33, 500, 1798281471501);

INSERT INTO migrations (seq, instance, from_host, to_host, bandwidth, mirror, cold, epoch, phase, reason, decision, error, started_ms, phase_ms, ended_ms) VALUES
(41, 'in_r88s7pmke0ntq4', 'host-1', 'host-2', NULL, 0, 0, 2, 'completed', 'An operator asked for it. host-2 was the only host that could take it, and then has 1.5 of 4 ACU reserved (38%).', '{"policy":"tidepool","instances":null,"destinations":{"considered":2,"filtered":[{"rule":"same_host","meaning":"the instance is there already","count":1,"examples":["host-1"]}],"ranked":[{"id":"host-2","meets":["apart from its cluster''s other hosts","apart from its cluster''s other failure domains","no recent failure"],"preference":7,"rank":-0.0728125031804666}]}}', NULL, 1798281474380, 1798281475069, 1798281475069);

INSERT INTO promotions (seq, cluster, kind, from_instance, to_instance, vouched, phase, revision, reason, error, started_ms, phase_ms, ended_ms) VALUES
(47, 'cl_k5nb4s9fva5cxa', 'switchover', 'in_n0v2v26z6tn5m2', 'in_7fe17zr8vvccgp', 0, 'completed', 5, 'It was asked for.', NULL, 1798281475470, 1798281475842, 1798281475842);

INSERT INTO backups (id, seq, tenant, cluster, cluster_name, engine, engine_version, scheduled, state, error, size_bytes, data_bytes, digest, created_ms, started_ms, verified_ms, due_ms) VALUES
('bk_zyqdp1rxfrtf7r', 51, 1, 'cl_k5nb4s9fva5cxa', 'ledger', 'postgres', '15', 0, 'available', NULL, 3683109, 31961088, 'ce3dc95612643ce2f33172070ee79bf24bd95435a584de5d4f99bdd982ceb5df', 1798281475942, 1798281475945, 1798281477065, 1798886277065);

INSERT INTO hourly_peaks (hour_ms, peak_milli) VALUES
(1798279200000, 2500);

INSERT INTO events (seq, at_ms, tenant, cluster, host, kind, message) VALUES
(2, 1798281468154, NULL, NULL, 'host-2', 'host_joined', 'host-2 joined with 4 ACU.'),
(3, 1798281468204, NULL, NULL, 'host-1', 'host_joined', 'host-1 joined with 4 ACU.'),
(5, 1798281468658, 4, NULL, NULL, 'tenant_created', 'The tenant acme was created, with a quota of 16 ACU.'),
(9, 1798281468832, 4, 'cl_k2a611a5ghg6vd', NULL, 'cluster_created', 'Created with 0.5 to 2 ACU.'),
(12, 1798281468889, 4, 'cl_k2a611a5ghg6vd', 'host-1', 'instance_placed', 'host-1 was the least likely to fill with it, of 2 hosts, and then has 0.5 of 4 ACU reserved (12%).'),
(16, 1798281468900, 1, 'cl_k5nb4s9fva5cxa', NULL, 'cluster_created', 'Created with 0.5 to 1 ACU.'),
(18, 1798281468930, 1, 'cl_k5nb4s9fva5cxa', NULL, 'reader_added', 'in_7fe17zr8vvccgp was added as a reader, in promotion tier 1.'),
(23, 1798281469006, 1, 'cl_fb6qqqpgd7b8js', NULL, 'cluster_created', 'Created with 0.5 to 1 ACU.'),
(25, 1798281469038, 1, 'cl_k5nb4s9fva5cxa', 'host-2', 'instance_placed', 'host-2 was the least likely to fill with it, of 2 hosts, and then has 0.5 of 4 ACU reserved (12%).'),
(28, 1798281469130, 1, 'cl_fb6qqqpgd7b8js', 'host-1', 'instance_placed', 'host-1 was the least likely to fill with it, of 2 hosts, and then has 1 of 4 ACU reserved (25%).'),
(34, 1798281471501, 1, 'cl_k5nb4s9fva5cxa', 'host-1', 'instance_placed', 'host-1 was the least likely to fill with it, of 2 hosts, and then has 1.5 of 4 ACU reserved (38%).'),
(36, 1798281473355, 1, 'cl_k5nb4s9fva5cxa', 'host-1', 'instance_seeded', 'Its data was copied from the writer in 1.8 s.'),
(40, 1798281474380, 1, 'cl_fb6qqqpgd7b8js', 'host-1', 'migration_started', 'Moving from host-1 to host-2. An operator asked for it. host-2 was the only host that could take it, and then has 1.5 of 4 ACU reserved (38%).'),
(46, 1798281475069, 1, 'cl_fb6qqqpgd7b8js', 'host-2', 'migration_completed', 'Moved from host-1 to host-2.'),
(48, 1798281475470, 1, 'cl_k5nb4s9fva5cxa', NULL, 'promotion_started', 'Promoting in_7fe17zr8vvccgp in place of in_n0v2v26z6tn5m2. It was asked for.'),
(49, 1798281475600, 1, 'cl_k5nb4s9fva5cxa', 'host-2', 'instance_restarted', 'The engine restarts: it is to take no more writes.'),
(50, 1798281475842, 1, 'cl_k5nb4s9fva5cxa', NULL, 'promotion_completed', 'in_7fe17zr8vvccgp is the writer, in place of in_n0v2v26z6tn5m2.'),
(52, 1798281477066, 1, 'cl_k5nb4s9fva5cxa', NULL, 'backup_completed', 'The backup bk_zyqdp1rxfrtf7r is available, with 3.5 MiB stored.'),
(53, 1798281477124, 1, 'cl_fb6qqqpgd7b8js', NULL, 'cluster_deleted', 'Deleted. It can be restored until 2027-01-02T10:37:57.123Z.'),
(55, 1798281477161, NULL, NULL, 'host-2', 'host_cordoned', 'host-2 takes no more instances.');

INSERT INTO usage_spans (seq, cluster, instance, host, start_ms, end_ms, capacity_milli) VALUES
(29, 'cl_k2a611a5ghg6vd', 'in_anqzw720cdefvm', 'host-1', 1798281471152, 1798281481202, 500),
(30, 'cl_fb6qqqpgd7b8js', 'in_r88s7pmke0ntq4', 'host-1', 1798281471196, 1798281474438, 500),
(31, 'cl_k5nb4s9fva5cxa', 'in_n0v2v26z6tn5m2', 'host-2', 1798281471455, 1798281471763, 500),
(35, 'cl_k5nb4s9fva5cxa', 'in_n0v2v26z6tn5m2', 'host-2', 1798281471763, 1798281481201, 1000),
(37, 'cl_k5nb4s9fva5cxa', 'in_7fe17zr8vvccgp', 'host-1', 1798281473493, 1798281473544, 500),
(38, 'cl_k5nb4s9fva5cxa', 'in_7fe17zr8vvccgp', 'host-1', 1798281473544, 1798281481203, 1000),
(45, 'cl_fb6qqqpgd7b8js', 'in_r88s7pmke0ntq4', 'host-2', 1798281475064, 1798281477169, 500);

INSERT INTO maximum_changes (seq, cluster, at_ms, max_milli) VALUES
(8, 'cl_k2a611a5ghg6vd', 1798281468832, 2000),
(15, 'cl_k5nb4s9fva5cxa', 1798281468900, 1000),
(22, 'cl_fb6qqqpgd7b8js', 1798281469006, 1000);
