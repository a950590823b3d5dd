from collections import Counter
from unittest.mock import AsyncMock

import pytest

from remote_slurm.model.errors import ConfigError, NeverRan
from remote_slurm.transport.pool import Limits, Pool
from remote_slurm.transport.process import LocalLink


async def test_a_file_that_has_worked_and_is_being_replaced_is_an_outage_and_not_a_mistake(nursery):
    unusable, link = ConfigError("cannot read the certificate"), LocalLink()
    connect = AsyncMock(side_effect=[unusable, link, unusable, link])
    pool = Pool(nursery, connect, "", Limits(), Counter(), spare=False)
    with pytest.raises(ConfigError):
        await pool.link()
    assert await pool.link() is link
    await pool.disconnect()
    with pytest.raises(NeverRan, match="cannot read the certificate"):
        await pool.link()
    assert await pool.link() is link
